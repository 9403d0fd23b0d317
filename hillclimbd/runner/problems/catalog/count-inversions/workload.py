"""The input that is timed."""

import random

LENGTH = 60_000
LIMIT = 1_000_000


def draw(seed: int) -> list[int]:
    return random.Random(seed).choices(range(LIMIT), k=LENGTH)
