"""What a search concludes: lessons for other searches, and whether its gain is real."""

from hillclimbd.model.base import Model


class Lesson(Model):
    # Such as "s2/c007", or "an earlier run".
    source: str
    operator: str
    note: str
    score: float | None
    # Over its parent, or over the baseline. Positive is better, whatever the metric's direction.
    gain: float | None
    failure: str | None


class Remeasured(Model):
    candidate: str
    trial: int
    # The median, as everywhere. None if it failed on a fresh seed.
    score: float | None
    replicates: int
    # Their standard deviation.
    spread: float


class Gain(Model):
    """The mean gain over the baseline on the same seeds, with its 95% interval."""

    mean: float
    low: float
    high: float


class Confirmation(Model):
    # None if every finalist failed.
    winner: str | None
    trial: int | None
    seeds: int
    finalists: list[Remeasured]
    # None when there is no baseline to compare with, or the baseline won.
    gain: Gain | None
    gain_is_real: bool
