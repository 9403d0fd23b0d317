"""Simulated annealing: move one point at a time, and take worse moves less and less often."""

import random
from itertools import combinations, pairwise
from operator import itemgetter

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


def areas_at(corner, others):
    x, y = corner
    sides = [(px - x, py - y) for px, py in others]
    return [abs(ax * by - ay * bx) for (ax, ay), (bx, by) in combinations(sides, 2)]


def anneal(rng, steps, longest_step, shortest_step, start_temperature, end_temperature):
    points = best_points = [(rng.random(), rng.random()) for _ in range(13)]
    areas = [area for i in range(11) for area in areas_at(points[i], points[i + 1 :])]
    # For each point, the places in `areas` of its triangles, and a way to get all the others.
    triangles = list(enumerate(combinations(range(13), 3)))
    own = [[n for n, corners in triangles if i in corners] for i in range(13)]
    rest = [itemgetter(*(n for n, corners in triangles if i not in corners)) for i in range(13)]
    hull = hull_area(points)
    current = best = min(areas) / hull
    for step in range(steps):
        temperature = start_temperature * (end_temperature / start_temperature) ** (step / steps)
        least = current - temperature * rng.expovariate(1)
        size = longest_step * (shortest_step / longest_step) ** rng.random()
        i, moved = rng.randrange(13), list(points)
        x, y = moved.pop(i)
        point = rng.gauss(x, size), rng.gauss(y, size)
        changed = areas_at(point, moved)
        # Most moves fail so clearly that the new hull is not worth finding.
        if min(changed) < 0.95 * least * hull:
            continue
        moved.insert(i, point)
        moved_hull = hull_area(moved)
        value = min(*changed, *rest[i](areas)) / moved_hull
        if value >= least:
            points, hull, current = moved, moved_hull, value
            for n, area in zip(own[i], changed, strict=True):
                areas[n] = area
            if current > best:
                best_points, best = points, current
    return best_points


with open("submission.csv", "w") as file:
    file.write("id,x,y\n")
    for number, (x, y) in enumerate(anneal(random.Random(SEED), **spaces.params())):
        file.write(f"{number},{x!r},{y!r}\n")
