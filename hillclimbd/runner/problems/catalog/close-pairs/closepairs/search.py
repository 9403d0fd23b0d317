import math

from closepairs import grid


def close_pairs(points, distance):
    """Return the indices of each pair that is at most this far apart, in ascending order."""
    cells, pairs = grid.fill(points), []
    for (column, row), members in cells.items():
        nearby = grid.around(cells, column, row, distance)
        for first in members:
            for second in nearby:
                if first < second and math.dist(points[first], points[second]) <= distance:
                    pairs.append((first, second))
    return sorted(pairs)
