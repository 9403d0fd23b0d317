"""Draws the points, and the triangles that are within a thousandth of the smallest."""

import csv
from itertools import combinations
from pathlib import Path


def twice_area(triangle):
    a, b, c = triangle
    return abs((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]))


def plot(folder, ax):
    with Path(folder, "submission.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = filter(None, csv.reader(file))
    points = [(float(x), float(y)) for _, x, y in rows]
    smallest = min(map(twice_area, combinations(points, 3)))
    for triangle in combinations(points, 3):
        if twice_area(triangle) <= 1.001 * smallest:
            ax.fill(*zip(*triangle, strict=True), facecolor="C1", edgecolor="C1", alpha=0.3)
    ax.scatter(*zip(*points, strict=True), color="C0", zorder=3)
    ax.set_aspect("equal")
