"""Draws the circles in their square."""

import csv
from pathlib import Path


def plot(folder, ax):
    from matplotlib.patches import Circle

    with Path(folder, "submission.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = filter(None, csv.reader(file))
    for _, x, y, r in (map(float, row) for row in rows):
        ax.add_patch(Circle((x, y), r, facecolor="C0", edgecolor="black", alpha=0.5))
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
