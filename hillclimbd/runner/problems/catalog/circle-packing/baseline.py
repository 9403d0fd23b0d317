"""Inflate soft circles under a falling pressure, and let their overlaps push them apart."""

import random
from itertools import combinations

from hillclimb import spaces

SEED = 0
CIRCLES = 26
LAST_PRESSURE = 0.0001


def inflate(rng, steps, rate, pressure, shake):
    """Centres are complex numbers."""
    centres = [complex(rng.random(), rng.random()) for _ in range(CIRCLES)]
    radii = [0.0] * CIRCLES
    for step in range(steps):
        now = pressure * (LAST_PRESSURE / pressure) ** (step / steps)
        moves = [complex(rng.gauss(0, shake), rng.gauss(0, shake)) * now for _ in centres]
        growth = [now] * CIRCLES
        for i, j in combinations(range(CIRCLES), 2):
            apart = centres[i] - centres[j]
            overlap = radii[i] + radii[j] - abs(apart)
            if overlap > 0 and apart:
                push = overlap * apart / abs(apart)
                moves[i] += push
                moves[j] -= push
                growth[i] -= overlap
                growth[j] -= overlap
        for i, centre in enumerate(centres):
            for inward, gap in gaps_to_sides(centre).items():
                if radii[i] > gap:
                    moves[i] += (radii[i] - gap) * inward
                    growth[i] -= radii[i] - gap
            centres[i] = into_square(centre + rate * moves[i])
            radii[i] = max(0.0, radii[i] + rate * growth[i])
    return centres, radii


def gaps_to_sides(centre):
    return {1: centre.real, -1: 1 - centre.real, 1j: centre.imag, -1j: 1 - centre.imag}


def into_square(point):
    return complex(min(max(point.real, 0), 1), min(max(point.imag, 0), 1))


def harden(centres, radii):
    """Give each circle in turn the largest radius that the others leave it."""
    for i, centre in enumerate(centres):
        gaps = [abs(centre - centres[j]) - radii[j] for j in range(CIRCLES) if j != i]
        radii[i] = max(0.0, min(*gaps, *gaps_to_sides(centre).values()))
    return zip(centres, radii, strict=True)


with open("submission.csv", "w") as file:
    file.write("id,x,y,r\n")
    circles = harden(*inflate(random.Random(SEED), **spaces.params()))
    for number, (centre, radius) in enumerate(circles):
        file.write(f"{number},{centre.real!r},{centre.imag!r},{radius!r}\n")
