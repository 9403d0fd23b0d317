"""Simulated annealing: move one point at a time, and take worse moves less and less often."""

import math
import random
from itertools import combinations, pairwise

from hillclimb import spaces

SEED = 0


def twice_area(a, b, c):
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def twice_hull_area(points):
    total = 0
    for sweep in sorted(points), sorted(points, reverse=True):
        chain = []
        for point in sweep:
            while len(chain) > 1 and twice_area(chain[-2], chain[-1], point) <= 0:
                chain.pop()
            chain.append(point)
        total += sum(twice_area(points[0], *edge) for edge in pairwise(chain))
    return total


def score_if_above(points, least):
    """Most moves fail at the first few triangles, so the rest are not looked at."""
    hull = twice_hull_area(points)
    smallest = math.inf
    for triangle in combinations(points, 3):
        smallest = min(smallest, abs(twice_area(*triangle)))
        if smallest < least * hull:
            return None
    return smallest / hull


def anneal(rng, steps, step_size, start_temperature, end_temperature):
    points = best_points = [(rng.random(), rng.random()) for _ in range(13)]
    current = best = score_if_above(points, 0)
    for step in range(steps):
        temperature = start_temperature * (end_temperature / start_temperature) ** (step / steps)
        others = list(points)
        x, y = others.pop(rng.randrange(len(points)))
        # The moved point goes first, so that its triangles do.
        moved = [(rng.gauss(x, step_size), rng.gauss(y, step_size)), *others]
        value = score_if_above(moved, current - temperature * rng.expovariate(1))
        if value is not None:
            points, current = moved, value
            if current > best:
                best_points, best = points, current
    return best_points


with open("submission.csv", "w") as file:
    file.write("id,x,y\n")
    for number, (x, y) in enumerate(anneal(random.Random(SEED), **spaces.params())):
        file.write(f"{number},{x!r},{y!r}\n")
