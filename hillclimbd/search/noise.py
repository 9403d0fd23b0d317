"""How much replicates disagree, and so how large a gain must be to count."""

import bisect

from hillclimbd.model.problem import Problem
from hillclimbd.search.statistics import mean, median_deviation, standard_deviation

# Racing drops a trial that is this many standard deviations behind, once that is known well enough.
_HOPELESS_DEVIATIONS = 4
_TRIALS_TO_KNOW_NOISE = 3


class Noise:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._spreads: list[float] = []
        self._largest_deviation = 0.0

    def add(self, scores: list[float]) -> None:
        """Count a trial whose replicates have all been scored."""
        if len(scores) > 1:
            bisect.insort(self._spreads, median_deviation(scores))
            self._largest_deviation = max(self._largest_deviation, standard_deviation(scores))

    @property
    def is_present(self) -> bool:
        return self._largest_deviation > 0

    @property
    def floor(self) -> float:
        """The median, over trials, of their replicates' median absolute deviation."""
        middle = (len(self._spreads) - 1) / 2
        return mean(self._spreads[int(middle) : int(middle + 0.5) + 1]) if self._spreads else 0.0

    @property
    def band(self) -> float:
        return max(self._problem.min_improvement, self._problem.noise_k * self.floor)

    def beats(self, score: float, other: float | None) -> bool:
        """A tie, or a gain within the band, does not."""
        return other is None or self._problem.gain(score, other) > self.band

    def is_hopeless(self, scores: list[float], best: float) -> bool:
        """Whether a trial with these first scores cannot, or surely will not, beat `best`."""
        if sum(not self.beats(score, best) for score in scores) > self._problem.n_replicates / 2:
            return True
        known = len(self._spreads) >= _TRIALS_TO_KNOW_NOISE
        # For normal noise, the standard deviation is about twice this deviation of a few samples.
        margin = _HOPELESS_DEVIATIONS * 2 * self.floor
        return known and bool(scores) and all(self._problem.gain(s, best) < -margin for s in scores)
