"""Scores a packing in exact arithmetic. Rounding errors are accepted, but never pay."""

import csv
import json
import math
import os
import sys
from fractions import Fraction
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

CIRCLES = 26
TOLERANCE = Fraction(1, 10**9)


class Circle(NamedTuple):
    id: int
    x: Fraction
    y: Fraction
    r: Fraction


def read_circles(path: Path) -> list[Circle]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if [name.strip() for name in header] != ["id", "x", "y", "r"]:
        raise ValueError("the header must be id,x,y,r")
    if any(len(row) != len(header) for row in rows):
        raise ValueError("every row must have four numbers")
    numbers = sorted([float(cell) for cell in row] for row in rows)
    if not all(math.isfinite(number) for row in numbers for number in row):
        raise ValueError("every number must be finite")
    if [row[0] for row in numbers] != list(range(CIRCLES)):
        raise ValueError(f"there must be {CIRCLES} rows, with each id from 0 to {CIRCLES - 1} once")
    return [Circle(int(number), *map(Fraction, rest)) for number, *rest in numbers]


def overhang(circle: Circle) -> Fraction:
    if circle.r < 0:
        raise ValueError(f"circle {circle.id} has a negative radius")
    gap = min(circle.x, circle.y, 1 - circle.x, 1 - circle.y)
    if gap < 0 or circle.r - gap > TOLERANCE:
        raise ValueError(f"circle {circle.id} leaves the square")
    return max(circle.r - gap, Fraction(0))


def overlap(a: Circle, b: Circle) -> Fraction:
    """Return a bound on the overlap that needs no square root: from once to twice the true one."""
    reach = a.r + b.r
    squared_distance = (a.x - b.x) ** 2 + (a.y - b.y) ** 2
    if squared_distance >= reach**2:
        return Fraction(0)
    if reach > TOLERANCE and squared_distance < (reach - TOLERANCE) ** 2:
        depth = float(reach) - math.sqrt(squared_distance)
        raise ValueError(f"circles {a.id} and {b.id} overlap by {depth:.3g}")
    return reach - squared_distance / reach


def score(circles: list[Circle]) -> dict[str, float]:
    """With every radius cut by the worst error, the packing is exactly valid."""
    cut = max(*map(overhang, circles), *(overlap(*pair) for pair in combinations(circles, 2)))
    total = sum(max(circle.r - cut, 0) for circle in circles)
    return {"score": float(total), "radius_cut": float(cut)}


def main(submission: Path, result: Path) -> None:
    try:
        scored = score(read_circles(submission))
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{submission}: {error}")
    result.write_text(json.dumps(scored))


if __name__ == "__main__":
    main(Path("submission.csv"), Path(os.environ["HILLCLIMB_RESULT"]))
