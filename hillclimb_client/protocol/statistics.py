"""Medians and deviations that cannot overflow."""

import functools
import math
import statistics
from collections.abc import Sequence

from hillclimb_client.protocol.objective import finite


def median(scores: Sequence[float]) -> float:
    # Halving first keeps the mean of two huge scores finite.
    low, high = statistics.median_low(scores), statistics.median_high(scores)
    return low if low == high else low / 2 + high / 2


def median_deviation(scores: Sequence[float]) -> float:
    middle = median(scores)
    return finite(median([abs(score - middle) for score in scores]))


def typical_deviation(scores: Sequence[float]) -> float:
    """The median absolute deviation; or the mean one, where most scores are the same."""
    middle = median(scores)
    return median_deviation(scores) or finite(mean([abs(score - middle) for score in scores]))


def mean(scores: Sequence[float]) -> float:
    return sum(score / len(scores) for score in scores)


def standard_deviation(scores: Sequence[float]) -> float:
    if len(set(scores)) < 2:
        return 0.0
    centre = mean(scores)
    return finite(math.hypot(*(score - centre for score in scores)) / math.sqrt(len(scores) - 1))


def margin_of_error(samples: Sequence[float], confidence: float) -> float:
    """Return half the width of Student's interval for the mean."""
    quantile = t_quantile(confidence, len(samples) - 1)
    return finite(quantile * standard_deviation(samples) / math.sqrt(len(samples)))


@functools.cache
def t_quantile(confidence: float, freedom: int) -> float:
    """Return the t that holds this share of the distribution between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _t_within(angle: float, freedom: int) -> float:
    """The finite series for whole degrees of freedom, at t = sqrt(freedom) * tan(angle)."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if odd else series
