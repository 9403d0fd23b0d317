"""Writes this problem's data. It lies among the private files because it holds the answer."""

import csv
import math
import random
from pathlib import Path

PROBLEM = Path(__file__).parent.parent
SEED = 7
NOISE = 0.5
FEATURES = [f"x{number}" for number in range(6)]
IDS = {"train": range(300), "validation": range(300, 500), "holdout": range(500, 700)}


def draw_row(rng: random.Random, number: int) -> dict[str, float]:
    x = [round(rng.uniform(-1, 1), 3) for _ in FEATURES]
    signal = 2 * math.sin(3 * x[0]) + 3 * x[2] * x[3] + 2 * math.exp(-4 * x[5] ** 2) - x[3]
    y = round(rng.gauss(signal, NOISE), 3)
    return {"id": number, **dict(zip(FEATURES, x, strict=True)), "y": y}


def write(name: str, columns: list[str], rows: list[dict[str, float]]) -> None:
    with (PROBLEM / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    rng = random.Random(SEED)
    rows = {split: [draw_row(rng, number) for number in ids] for split, ids in IDS.items()}
    write("data/train.csv", ["id", *FEATURES, "y"], rows["train"])
    for split in "validation", "holdout":
        write(f"data/{split}.csv", ["id", *FEATURES], rows[split])
        write(f"private/{split}.csv", ["id", "y"], rows[split])


if __name__ == "__main__":
    main()
