"""The results of a search's decisions: challenges, the verdict and lessons."""

from typing import Literal

from pydantic import Field

from hillclimbd.model.base import Model


class Lesson(Model):
    # Such as "s2/c007", or "an earlier run".
    source: str
    operator: str
    note: str
    score: float | None
    # Over its parent, or over the baseline. Positive is better, whatever the metric's direction.
    # A change that was not established is 0.
    gain: float | None
    failure: str | None
    # It looked better, and there was no time to test that.
    unconfirmed: bool = False
    # How it stands with the limits and the further objectives.
    remark: str = ""


class Miss(Model):
    """How a trial is beyond one limit."""

    name: str
    # None if it does not report that metric.
    value: float | None
    bound: float
    # The distance, as a share of the bound.
    excess: float
    text: str


class Standing(Model):
    """A trial's values of the metrics that a run names, and the limits that it is beyond."""

    metrics: dict[str, float] = Field(default_factory=dict)
    missed: tuple[Miss, ...] = ()

    @property
    def excess(self) -> float:
        return sum(each.excess for each in self.missed)

    @property
    def shortfall(self) -> str:
        return "; ".join(each.text for each in self.missed)


class Interval(Model):
    """An estimate with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, one_end: float, mean: float, other_end: float) -> "Interval":
        return cls(mean=mean, low=min(one_end, other_end), high=max(one_end, other_end))


class Challenge(Model):
    """The result of measuring a trial against the leader in pairs, when scores are noisy."""

    leader: str
    leader_trial: int
    pairs: int
    outcome: Literal["better", "worse", "unclear", "unconfirmed"]
    # It is the new leader: it is better, or it is unconfirmed and likely to be.
    won: bool
    # What it would have scored when the baseline was first measured. Unlike scores taken at
    # different times, these compare. A trial that did not win is never ahead of the leader.
    adjusted_score: float


class Remeasured(Model):
    candidate: str
    trial: int
    # The median of its fresh runs. None if it failed on fresh seeds.
    score: float | None
    replicates: int
    # The standard deviation of their scores.
    spread: float
    # The seed of the run that gave `score`.
    seed: int | None = None


class Confirmation(Model):
    """The fresh runs behind the verdict of a noisy search."""

    # None if every finalist failed.
    winner: str | None
    trial: int | None
    # How many pairs there were.
    seeds: int
    finalists: list[Remeasured]
    # Over the baseline, in the score's units. None without a baseline, or if that is the result.
    gain: Interval | None
    gain_is_real: bool
