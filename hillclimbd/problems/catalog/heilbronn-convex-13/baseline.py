"""Simulated annealing: move one point at a time, and take worse moves less and less often."""

import math
import random
from itertools import combinations, pairwise

from hillclimb import spaces

SEED = 0


# Every area here is doubled, which leaves their ratio as it is.
def hull_area(points):
    total = 0
    for sweep in sorted(points), sorted(points, reverse=True):
        chain = []
        for x, y in sweep:
            while len(chain) > 1:
                (ax, ay), (bx, by) = chain[-2], chain[-1]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                chain.pop()
            chain.append((x, y))
        for (ax, ay), (bx, by) in pairwise(chain):
            total += ax * by - ay * bx
    return total


def smallest_triangle_at(corner, others):
    x, y = corner
    sides = [(px - x, py - y) for px, py in others]
    return min([abs(ax * by - ay * bx) for (ax, ay), (bx, by) in combinations(sides, 2)])


def smallest_triangle(points):
    return min(smallest_triangle_at(points[i], points[i + 1 :]) for i in range(len(points) - 2))


def anneal(rng, steps, step_size, start_temperature, end_temperature):
    points = best_points = [(rng.random(), rng.random()) for _ in range(13)]
    smallest = smallest_triangle(points)
    current = best = smallest / hull_area(points)
    for step in range(steps):
        temperature = start_temperature * (end_temperature / start_temperature) ** (step / steps)
        others = list(points)
        x, y = others.pop(rng.randrange(len(points)))
        moved = rng.gauss(x, step_size), rng.gauss(y, step_size)
        hull = hull_area([moved, *others])
        least = hull * (current - temperature * rng.expovariate(1))
        # Most moves fail by the moved point's own triangles, so the rest are seldom looked at.
        own = smallest_triangle_at(moved, others)
        if own < least:
            continue
        was_corner = math.isclose(smallest_triangle_at((x, y), others), smallest)
        area = min(own, smallest_triangle(others) if was_corner else smallest)
        if area >= least:
            points, smallest, current = [moved, *others], area, area / hull
            if current > best:
                best_points, best = points, current
    return best_points


with open("submission.csv", "w") as file:
    file.write("id,x,y\n")
    for number, (x, y) in enumerate(anneal(random.Random(SEED), **spaces.params())):
        file.write(f"{number},{x!r},{y!r}\n")
