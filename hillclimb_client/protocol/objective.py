"""Which of two scores is better. The daemon decides by this, and the views only draw by it."""

from typing import NamedTuple

# Sorts the best first.
Rank = tuple[float, ...]


def finite(value: float) -> float:
    """Scores are finite, but their differences need not be."""
    return min(max(value, -1e308), 1e308)


def dominates(losses: Rank, others: Rank) -> bool:
    """Whether the first are nowhere worse, and somewhere better."""
    return losses != others and all(a <= b for a, b in zip(losses, others, strict=True))


class Objective(NamedTuple):
    higher_is_better: bool

    @property
    def direction(self) -> str:
        return "higher" if self.higher_is_better else "lower"

    def loss(self, score: float) -> float:
        """Return a number that is lower for better scores."""
        return -score if self.higher_is_better else score

    def rank(self, score: float, stages_skipped: float = 0, excess: float = 0) -> Rank:
        """What is beyond a limit by `excess`, or was stopped early, is behind all that is not."""
        return excess, stages_skipped, self.loss(score)

    def gain(self, score: float, over: float) -> float:
        """Return by how much `score` is better."""
        return finite(self.loss(over) - self.loss(score))

    def beats(self, score: float, other: float, by: float = 0.0) -> bool:
        return self.gain(score, other) > by

    def improved(self, score: float, gain: float) -> float:
        """Return the score that is better by `gain`."""
        return finite(score - self.loss(gain))

    def relative_gain(self, ratio: float, baseline: float) -> float:
        """Turn a score's ratio to the baseline's into a share of it, positive if it is better."""
        return self.gain(ratio, 1.0) * (1 if baseline > 0 else -1)
