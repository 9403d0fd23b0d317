"""Gives the stopwatch's time as the score, if the answer is right."""

import json
import math
import os
import sys
from pathlib import Path

import workload


def count_inversions(values: list[int]) -> int:
    """A Fenwick tree holds how often each rank has been seen, with the largest value first."""
    ranks = {value: rank for rank, value in enumerate(sorted(set(values), reverse=True), 1)}
    tree = [0] * (len(ranks) + 1)
    total = 0
    for rank in map(ranks.get, values):
        node = rank - 1
        while node:
            total += tree[node]
            node &= node - 1
        while rank < len(tree):
            tree[rank] += 1
            rank += rank & -rank
    return total


def score(timing: dict) -> float:
    if not 0 < timing["seconds"] < math.inf:
        raise ValueError("the time must be positive and finite")
    right = count_inversions(workload.draw(timing["seed"]))
    if timing["answer"] != str(right):
        raise ValueError(f"the solution printed {timing['answer']!r}, but the count is {right}")
    return timing["seconds"]


def main(timing: Path, result: Path) -> None:
    try:
        seconds = score(json.loads(timing.read_text()))
    except (OSError, ValueError) as error:
        sys.exit(f"{timing}: {error}")
    result.write_text(json.dumps({"score": seconds}))


if __name__ == "__main__":
    main(Path("timing.json"), Path(os.environ["HILLCLIMB_RESULT"]))
