"""Sorts points into square cells, so that only nearby ones need to be compared."""

import math
from collections import defaultdict

# Any size gives the same pairs.
CELL_SIZE = 0.2


def fill(points):
    cells = defaultdict(list)
    for index, (x, y) in enumerate(points):
        cells[math.floor(x / CELL_SIZE), math.floor(y / CELL_SIZE)].append(index)
    return dict(cells)


def around(cells, column, row, distance):
    """Return the points in all cells that are within the distance of this one."""
    reach = math.ceil(distance / CELL_SIZE)
    steps = range(-reach, reach + 1)
    return [each for a in steps for b in steps for each in cells.get((column + a, row + b), ())]
