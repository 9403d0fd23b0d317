"""Scores a submission in exact arithmetic, so that no scale or near-line can fool the rounding."""

import csv
import json
import math
import os
import sys
from fractions import Fraction
from itertools import combinations, pairwise
from pathlib import Path

POINTS = 13

Point = tuple[Fraction, Fraction]


def read_points(path: Path) -> list[Point]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if [name.strip() for name in header] != ["id", "x", "y"]:
        raise ValueError("the header must be id,x,y")
    if sorted(float(row[0]) for row in rows) != list(range(POINTS)):
        raise ValueError(f"there must be {POINTS} rows, with each id from 0 to {POINTS - 1} once")
    points = [(float(x), float(y)) for _, x, y in rows]
    if not all(math.isfinite(value) for point in points for value in point):
        raise ValueError("every coordinate must be finite")
    return [(Fraction(x), Fraction(y)) for x, y in points]


def twice_area(a: Point, b: Point, c: Point) -> Fraction:
    """Positive when the three turn left."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def hull(points: list[Point]) -> list[Point]:
    corners: list[Point] = []
    for sweep in sorted(points), sorted(points, reverse=True):
        chain: list[Point] = []
        for point in sweep:
            while len(chain) > 1 and twice_area(chain[-2], chain[-1], point) <= 0:
                chain.pop()
            chain.append(point)
        corners += chain[:-1]
    return corners


def score(points: list[Point]) -> float:
    smallest = min(abs(twice_area(*triangle)) for triangle in combinations(points, 3))
    if smallest == 0:
        return 0.0
    first, *rest = hull(points)
    return float(smallest / sum(twice_area(first, *edge) for edge in pairwise(rest)))


def main(submission: Path, result: Path) -> None:
    try:
        points = read_points(submission)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{submission}: {error}")
    result.write_text(json.dumps({"score": score(points), "hull_points": len(hull(points))}))


if __name__ == "__main__":
    main(Path("submission.csv"), Path(os.environ["HILLCLIMB_RESULT"]))
