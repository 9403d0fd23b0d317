"""Scores predictions against the private targets. Its messages give none of them away."""

import csv
import json
import math
import os
import sys
from pathlib import Path

PRIVATE = Path(__file__).parent / "private"


def read_targets(path: Path) -> tuple[list[float], list[float]]:
    """Return the ids in order, and the `y` of each."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if [name.strip() for name in header] != ["id", "y"]:
        raise ValueError("the header must be id,y")
    if any(len(row) != len(header) for row in rows):
        raise ValueError("every row must have two numbers")
    pairs = sorted((float(number), float(y)) for number, y in rows)
    return [number for number, _ in pairs], [y for _, y in pairs]


def score(submission: Path, split: str) -> float:
    wanted_ids, targets = read_targets(PRIVATE / f"{split}.csv")
    ids, predictions = read_targets(submission)
    if ids != wanted_ids:
        raise ValueError(f"there must be one row for each id of data/{split}.csv")
    error = math.dist(predictions, targets) / math.sqrt(len(targets))
    if not math.isfinite(error):
        raise ValueError("every prediction must be finite, and so must their error")
    return error


def main(submission: Path, result: Path, split: str) -> None:
    try:
        error = score(submission, split)
    except (OSError, ValueError, csv.Error) as fault:
        sys.exit(f"{submission}: {fault}")
    result.write_text(json.dumps({"score": error}))


if __name__ == "__main__":
    asked = "holdout" if "--holdout" in sys.argv else "validation"
    main(Path("submission.csv"), Path(os.environ["HILLCLIMB_RESULT"]), asked)
