"""Scores a sequence of signs, in integers."""

import csv
import json
import os
import sys
from operator import mul
from pathlib import Path

LENGTH = 60


def read_signs(path: Path) -> list[int]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if [name.strip() for name in header] != ["id", "sign"]:
        raise ValueError("the header must be id,sign")
    if any(len(row) != len(header) for row in rows):
        raise ValueError("every row must have two numbers")
    pairs = sorted((float(number), float(sign)) for number, sign in rows)
    if [number for number, _ in pairs] != list(range(LENGTH)):
        raise ValueError(f"there must be {LENGTH} rows, with each id from 0 to {LENGTH - 1} once")
    if any(sign not in (1, -1) for _, sign in pairs):
        raise ValueError("every sign must be 1 or -1")
    return [int(sign) for _, sign in pairs]


def main(submission: Path, result: Path) -> None:
    try:
        signs = read_signs(submission)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{submission}: {error}")
    correlations = [sum(map(mul, signs, signs[lag:])) for lag in range(1, LENGTH)]
    energy = sum(correlation**2 for correlation in correlations)
    result.write_text(json.dumps({"score": energy, "merit_factor": LENGTH**2 / (2 * energy)}))


if __name__ == "__main__":
    main(Path("submission.csv"), Path(os.environ["HILLCLIMB_RESULT"]))
