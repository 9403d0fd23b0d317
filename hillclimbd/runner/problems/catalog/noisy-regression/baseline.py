"""A forest of randomised trees: each node takes the best of a few random cuts."""

import csv
import os
import random
from statistics import fmean

from hillclimb import spaces

FEATURES = [f"x{number}" for number in range(6)]


def read(name):
    with open(f"data/{name}.csv", newline="") as file:
        return [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def random_cut(rng, rows):
    feature = rng.choice(FEATURES)
    threshold = rng.choice(rows)[feature]
    below = [row for row in rows if row[feature] < threshold]
    above = [row for row in rows if row[feature] >= threshold]
    explained = sum(
        sum(row["y"] for row in side) ** 2 / len(side) for side in (below, above) if side
    )
    return explained, feature, threshold, below, above


def grow(rng, rows, leaf_size, cuts_tried):
    """Return a function from a row to its prediction."""
    if len(rows) > leaf_size:
        cuts = (random_cut(rng, rows) for _ in range(cuts_tried))
        _, feature, threshold, below, above = max(cuts, key=lambda cut: cut[0])
        if below and above:
            low, high = (grow(rng, side, leaf_size, cuts_tried) for side in (below, above))
            return lambda row: low(row) if row[feature] < threshold else high(row)
    mean = fmean(row["y"] for row in rows)
    return lambda row: mean


def fit(rng, rows, trees, leaf_size, cuts_tried):
    forest = [grow(rng, rows, leaf_size, cuts_tried) for _ in range(trees)]
    return lambda row: fmean(tree(row) for tree in forest)


seed = int(os.environ.get("HILLCLIMB_REPLICATE_SEED", 0))
predict = fit(random.Random(seed), read("train"), **spaces.params())
with open("submission.csv", "w") as file:
    file.write("id,y\n")
    for row in read(os.environ["HILLCLIMB_SPLIT"]):
        file.write(f"{row['id']:.0f},{predict(row)!r}\n")
