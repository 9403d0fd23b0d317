"""Simulated annealing: move one point at a time, and take worse moves less and less often."""

import math
import random
from itertools import combinations, pairwise

SEED = 0
STEPS = 20000
STEP_SIZE = 0.1
START_TEMPERATURE = 0.001
END_TEMPERATURE = 0.0001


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


def score(points):
    smallest = min(abs(twice_area(a, b, c)) for a, b, c in combinations(points, 3))
    return smallest / twice_hull_area(points)


def anneal(rng):
    points = best_points = [(rng.random(), rng.random()) for _ in range(13)]
    current = best = score(points)
    for step in range(STEPS):
        temperature = START_TEMPERATURE * (END_TEMPERATURE / START_TEMPERATURE) ** (step / STEPS)
        moved = list(points)
        index = rng.randrange(len(points))
        x, y = moved[index]
        moved[index] = rng.gauss(x, STEP_SIZE), rng.gauss(y, STEP_SIZE)
        value = score(moved)
        if value > current or rng.random() < math.exp((value - current) / temperature):
            points, current = moved, value
            if current > best:
                best_points, best = points, current
    return best_points


with open("submission.csv", "w") as file:
    file.write("id,x,y\n")
    for number, (x, y) in enumerate(anneal(random.Random(SEED))):
        file.write(f"{number},{x!r},{y!r}\n")
