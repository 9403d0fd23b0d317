"""Chart axes. They use `Decimal`, so that ticks are round and differences cannot overflow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.objective import Objective

_TIME_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
_MOST_STEPS = 7
_PADDING = Decimal("0.07")
# Each is a multiple of a distance from the best score; see `score_axis`.
_LANDMARK_REACH = 50
_SCORE_REACH = Decimal("2.5")
# The axis is logarithmic if the best three quarters of the scores span this ratio.
_LOG_RATIO = 1000


@dataclass(frozen=True)
class Axis:
    # These are logarithms if `log` is set.
    low: Decimal
    high: Decimal
    ticks: Sequence[tuple[Decimal, str]]
    log: bool = False

    def place(self, value: float) -> float:
        """Return how far along the axis a value is, from 0 to 1. What is off it is at its end."""
        return self._share(_units(value, self.log))

    def side(self, value: float) -> int:
        """Return -1 for a value that is below the axis, 1 for one above it, and else 0."""
        units = _units(value, self.log)
        return (units > self.high) - (units < self.low)

    @property
    def labels(self) -> list[tuple[float, str]]:
        return [(self._share(units), text) for units, text in self.ticks]

    def _share(self, units: Decimal) -> float:
        return min(max(float((units - self.low) / (self.high - self.low)), 0.0), 1.0)


def time_axis(most_s: float) -> Axis:
    most = Decimal(max(most_s, _TIME_STEPS_S[0]))
    steps = (Decimal(str(step)) for step in _TIME_STEPS_S)
    step = next((s for s in steps if s * _MOST_STEPS >= most), _round_step(most / 3600) * 3600)
    return _from_zero(most, step, lambda tick: format_duration(float(tick)))


def count_axis(most: float) -> Axis:
    end = Decimal(max(most, 1))
    return _from_zero(end, max(_round_step(end), Decimal(1)), "{:,f}".format)


def dollar_axis(most: float) -> Axis:
    step = _round_step(end := Decimal(most))
    places = 0 if step >= 1 else max(2, -step.adjusted())
    return _from_zero(end, step, lambda tick: f"${tick:,.{places}f}")


def score_axis(
    scores: Sequence[float], objective: Objective, landmarks: Sequence[float] = ()
) -> Axis:
    """Fit the axis to the improvement, and leave off outliers that would flatten it.

    The axis holds the best score, and the landmarks (such as the baseline and the reference lines)
    that are in reach of the best three quarters. It then holds the scores in reach of those
    landmarks or of the better half.
    """
    ranked = sorted(set(scores), key=objective.loss)
    half, most = (math.ceil(len(ranked) * part) - 1 for part in (0.5, 0.75))
    ends = ranked[0], ranked[most]
    log = min(ranked) > 0 and max(ends) / min(ends) >= _LOG_RATIO
    best = _units(ranked[0], log)

    def within(reach: Decimal, values: Sequence[float]) -> list[Decimal]:
        offsets = (_units(value, log) - best for value in values)
        return [each for each in offsets if not reach or abs(each) <= reach]

    held = within(_LANDMARK_REACH * abs(_units(ranked[most], log) - best), landmarks)
    width = max(map(abs, [_units(ranked[most if log else half], log) - best, *held]))
    held += within(_SCORE_REACH * width, ranked)
    return _padded(best + min(held), best + max(held), log)


def axis_around(marked: Sequence[float], others: Sequence[float]) -> Axis:
    """Hold the marked values, and those others that would not squeeze them into a corner."""
    low, high = min(marked or others), max(marked or others)
    reach = float(_SCORE_REACH) * (high - low) or math.inf
    values = [low, high, *(each for each in others if low - reach <= each <= high + reach)]
    log = min(values) > 0 and max(values) / min(values) >= _LOG_RATIO
    return _padded(_units(min(values), log), _units(max(values), log), log)


def _padded(low: Decimal, high: Decimal, log: bool) -> Axis:
    padding = (high - low) * _PADDING or abs(high) / 10 or Decimal(1)
    low, high = low - padding, high + padding
    step = _round_step(high - low)
    if log:
        decades = _multiples(max(step, Decimal(1)), low, high)
        return Axis(low, high, [(each, f"1e{each:f}") for each in decades], log)
    plain = -5 < max(abs(low), abs(high)).adjusted() < 7
    ticks = [
        (each, f"{each:,f}" if plain else f"{each.normalize():e}".replace("e+", "e"))
        for each in _multiples(step, low, high)
    ]
    return Axis(low, high, [(each, text if each else "0") for each, text in ticks])


def _units(value: float, log: bool) -> Decimal:
    if not log:
        return Decimal(value)
    return Decimal(math.log10(value) if value > 0 else -math.inf)


def _round_step(width: Decimal) -> Decimal:
    """Return 1, 2 or 5 times a power of ten."""
    least = width / _MOST_STEPS
    steps = (Decimal(factor).scaleb(least.adjusted()).normalize() for factor in (1, 2, 5, 10))
    return next(step for step in steps if step >= least)


def _multiples(step: Decimal, low: Decimal, high: Decimal) -> list[Decimal]:
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _from_zero(most: Decimal, step: Decimal, label: Callable[[Decimal], str]) -> Axis:
    zero = Decimal(0)
    return Axis(zero, most, [(each, label(each)) for each in _multiples(step, zero, most)])
