"""Estimates a search's score noise, and from it the smallest gain that counts."""

import bisect
import math

from hillclimb_client.protocol import statistics
from hillclimbd.model.problem import Problem

# Racing drops a trial that is this many standard deviations behind, once that is known well enough.
_HOPELESS_DEVIATIONS = 4
_TRIALS_TO_KNOW_NOISE = 3
_USUAL_RUNS = 0.98


class Noise:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._spreads: list[float] = []
        self._total = 0.0
        # Some trial has had two different scores.
        self.is_present = False

    def add(self, scores: list[float]) -> None:
        """Count a trial once: when all its replicates, and at least two runs, have been scored."""
        bisect.insort(self._spreads, spread := statistics.typical_deviation(scores))
        self._total += spread

    @property
    def floor(self) -> float:
        """The median, over trials, of their typical deviation; or the mean, if most have none."""
        if not self._spreads:
            return 0.0
        middle = (len(self._spreads) - 1) / 2
        usual = statistics.mean(self._spreads[int(middle) : int(middle + 0.5) + 1])
        return usual or self._total / len(self._spreads)

    @property
    def band(self) -> float:
        return max(self._problem.min_improvement, self._problem.noise_k * self.floor)

    def beats(self, score: float, other: float | None) -> bool:
        """A tie, or a gain within the band, does not."""
        return other is None or self._problem.objective.beats(score, other, self.band)

    def is_hopeless(self, scores: list[float], best: float) -> bool:
        """Whether a trial with these first scores cannot, or surely will not, beat `best`."""
        if sum(not self.beats(score, best) for score in scores) > self._problem.n_replicates / 2:
            return True
        known = len(self._spreads) >= _TRIALS_TO_KNOW_NOISE and bool(scores)
        # For normal noise, the standard deviation is about twice this deviation of a few samples.
        margin = _HOPELESS_DEVIATIONS * 2 * self.floor
        return known and all(self._problem.objective.beats(best, each, margin) for each in scores)


def reach_of_noise(scores: list[float]) -> float:
    """Return how far from these scores' middle another run of the same program may well fall."""
    if len(scores) < 2:
        return 0.0
    deviation = statistics.standard_deviation(scores) * math.sqrt(1 + 1 / len(scores))
    return statistics.t_quantile(_USUAL_RUNS, len(scores) - 1) * deviation
