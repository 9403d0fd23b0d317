"""Statistics on paired runs: whether B beats A, by what ratio, and with what interval.

The method is a sequential test by betting. Before each pair, a share of the wealth is bet on B,
and the pair pays by its gain, clipped as in Huber's estimator. If the two programs are equal, the
random order within a pair makes each bet fair, whatever the drift or the tails. By Ville's
inequality the wealth then ever reaches 1/p with a chance of at most p, so it may be looked at after
every pair. The interval holds the gains against which such bets have not won.

Sampling that ends by a plan, such as a time limit, takes only one look. That gets the sharper
interval of a score test on the same payoffs. The two share the risk.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Literal, NamedTuple

from hillclimb_client.protocol.objective import Objective, finite
from hillclimb_client.protocol.statistics import margin_of_error, mean, median
from hillclimbd.model.conclusions import Interval
from hillclimbd.model.outcomes import Measurement

RISK = 0.05
_LAST_LOOKS_SHARE = 0.4

# The wealth is split among these shares to bet. Large ones suit clear gains, small ones slight.
_STAKES = (0.15, 0.45, 0.7, 0.9)
# A pair pays in full from this quantile of the pairs' distances on.
_CLIPPING_QUANTILE = 0.5
# A bet that suits a gain of about one standard deviation of a run's noise, and when it is lost.
_HOPEFUL_STAKE, _TIE_PAYS, _HOPE_LOST = 0.6, 0.8, 0.1
# An interval is narrow enough once it reaches no further than this share of the gain either way.
_PRECISION = 1 / 3
_LARGEST_DRIFT = 2
_BISECTIONS = 24
_LARGEST_LOG = 700.0

Outcome = Literal["better", "worse", "unclear"]


class Pair(NamedTuple):
    a: float
    b: float
    # How many more of its evaluator's stages B reached. That counts before any score.
    stages_ahead: float = 0
    # None where order plays no part.
    b_first: bool | None = None

    @classmethod
    def of(cls, a: Measurement, b: Measurement) -> "Pair":
        ahead = a.stages_skipped - b.stages_skipped
        return cls(a.score or 0.0, b.score or 0.0, ahead, b.started_at < a.started_at)


class Estimate(NamedTuple):
    """Both intervals are None with fewer than two pairs."""

    outcome: Outcome
    # In the score's units. Positive is better.
    gain: Interval | None
    # B over A. Also None where A's scores include 0 or change their sign.
    ratio: Interval | None


class Evidence:
    """What some pairs, in the order of their measurement, say of B against A."""

    def __init__(self, pairs: Sequence[Pair], objective: Objective, risk: float = RISK) -> None:
        """`risk` is the chance that an interval misses the truth."""
        self.count = len(pairs)
        self._pairs = pairs
        self._objective = objective
        self._risk = risk
        # Noise in times and rates multiplies, so logarithms are compared wherever they exist.
        self._logs = have_one_sign([score for pair in pairs for score in pair[:2]])
        # In this unit, sums of huge scores stay finite.
        self._unit = max((abs(self._gain(each)) for each in pairs), default=0.0) or 1.0
        self._gains = list(map(self._scaled_gain, pairs))

    @property
    def is_enough_to_bet(self) -> bool:
        """Whether bets can bound the gain on both sides. At the usual risk, that takes 10 pairs."""
        return self.count >= pairs_needed(self._risk)

    @property
    def wealth(self) -> float:
        """Between equal programs, this ever reaches W with a chance of at most 1/W."""
        return self._wealth(0.0, 1)

    @property
    def is_hopeless(self) -> bool:
        """Whether to give up on B. Stopping for that claims nothing, so it adds no false gain."""
        hope = (1 + _HOPEFUL_STAKE * pay if pay else _TIE_PAYS for pay in self._payoffs(0.0))
        return sum(map(math.log, hope)) < math.log(_HOPE_LOST)

    @property
    def is_settled(self) -> bool:
        """Whether to stop early: B is surely better or worse, and it is known well by how much."""
        reach = abs(self._centre) * _PRECISION
        return bool(self.is_enough_to_bet and reach) and all(
            self._bets_exclude(self._centre - side * reach, side) for side in (1, -1)
        )

    @property
    def likely_gain(self) -> float:
        """In the score's units."""
        return self._in_score_units(self._centre) if self._pairs else 0.0

    def applied_to(self, score: float) -> float:
        """Return what B would have scored when A scored this."""
        shifted = self._objective.improved(score, self.likely_gain)
        if not (self._logs and have_one_sign([score, self._a])):
            return shifted
        # A score far below A's others is noise about 0, and would shrink all that is scaled to it.
        if abs(score) * _LARGEST_DRIFT < abs(self._a) and have_one_sign([score, shifted]):
            return shifted
        return finite(score * self._ratio(self._centre))

    def estimate(self) -> Estimate:
        """Unless it `is_settled`, this is valid only once: ask when no more pairs will come."""
        if self.count < 2:
            return Estimate("unclear", None, None)
        if self.is_enough_to_bet:
            excludes = self._bets_exclude if self.is_settled else self._score_test_excludes
            low, high = self._bound(excludes, 1), self._bound(excludes, -1)
        else:
            low, high = self._from_few_pairs()
        centre = min(max(self._centre, low), high)
        outcome: Outcome = "better" if low > 0 else "worse" if high < 0 else "unclear"
        if 2 * sum(bool(pair.stages_ahead) for pair in self._pairs) > self.count:
            return Estimate(outcome, None, None)
        has_ratio = have_one_sign([pair.a for pair in self._pairs])
        return Estimate(
            outcome,
            Interval.of(*map(self._in_score_units, (low, centre, high))),
            Interval.of(*map(self._ratio, (low, centre, high))) if has_ratio else None,
        )

    def exactly(self) -> Estimate:
        """For scores that are known to repeat."""
        (a, b, ahead, _), rank = self._pairs[0], self._objective.rank
        outcome: Outcome = "better" if rank(b, -ahead) < rank(a) else "worse"
        if ahead:
            return Estimate(outcome, None, None)
        gain = Interval.of(*[self._objective.gain(b, a)] * 3)
        ratio = Interval.of(*[finite(b / a)] * 3) if a else None
        return Estimate("unclear" if a == b else outcome, gain, ratio)

    def _from_few_pairs(self) -> tuple[float, float]:
        """The sign test's interval; or where pairs are too few for that, the rank-sum test's."""
        count, gains, tail = self.count, sorted(self._gains), self._risk / 2
        ways = itertools.accumulate(math.comb(count, wins) for wins in range(count))
        if depth := sum(each <= tail * 2**count for each in ways):
            low, high = gains[depth - 1], gains[-depth]
        else:
            crossed = (
                Pair(one.a, other.b, other.stages_ahead)
                for one in self._pairs
                for other in self._pairs
            )
            gains = sorted(map(self._scaled_gain, crossed))
            low, high = gains[0], gains[-1]
            # That test ignores the pairing, so it would take a warm cache for a gain.
            one_order = {pair.b_first for pair in self._pairs} in ({True}, {False})
            if one_order or math.comb(2 * count, count) * tail < 1:
                # Nothing can be shown. Student's interval says how little is known.
                centre, margin = mean(self._gains), margin_of_error(self._gains, 1 - self._risk)
                low, high = min(low, centre - margin, 0.0), max(high, centre + margin, 0.0)
        return low, high

    @cached_property
    def _centre(self) -> float:
        """Huber's estimate: the gain at which the pairs' payoffs cancel."""
        low, high = min(self._gains, default=0.0), max(self._gains, default=0.0)
        untied = [gain for gain in self._gains if gain]
        for _ in range(_BISECTIONS if low < high else 0):
            middle = (low + high) / 2
            scale = _quantile(sorted(abs(gain - middle) for gain in untied))
            total = sum(_payoff(gain - middle, scale) for gain in self._gains)
            low, high = (middle, high) if total > 0 else (low, middle)
        return (low + high) / 2

    def _bound(self, excludes: Callable[[float, int], bool], side: int) -> float:
        """Return the interval's lower end for a `side` of 1, and its upper end for -1."""
        inside, reach = self._centre, (max(self._gains) - min(self._gains)) or 1.0
        if side * inside > 0 and excludes(0.0, side):
            outside = 0.0
        else:
            inside = side * min(side * inside, 0.0)
            while not excludes(outside := inside - side * reach, side):
                reach *= 2
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            excluded = excludes(middle, side)
            inside, outside = (inside, middle) if excluded else (middle, outside)
        return inside

    def _bets_exclude(self, gain: float, side: int) -> bool:
        return self._wealth(gain, side) >= _wealth_to_exclude(self._risk)

    def _score_test_excludes(self, gain: float, side: int) -> bool:
        payoffs = self._payoffs(gain)
        deviations = NormalDist().inv_cdf(1 - self._risk * _LAST_LOOKS_SHARE / 2)
        return side * sum(payoffs) > deviations * math.hypot(*payoffs)

    def _wealth(self, gain: float, side: int) -> float:
        """Return what came of betting that the true gain is above this, or for -1 below."""
        payoffs = self._payoffs(gain)
        logs = (sum(math.log1p(side * stake * pay) for pay in payoffs) for stake in _STAKES)
        return mean([math.exp(min(each, _LARGEST_LOG)) for each in logs])

    def _payoffs(self, gain: float) -> list[float]:
        """A pair's scale comes from distances alone, so it says nothing of who won."""
        distances: list[float] = []
        payoffs = []
        for each in self._gains:
            if each:  # Or many ties would clip all other pairs to nothing.
                bisect.insort(distances, abs(each - gain))
            payoffs.append(_payoff(each - gain, _quantile(distances)))
        return payoffs

    @cached_property
    def _a(self) -> float:
        return median([pair.a for pair in self._pairs])

    def _gain(self, pair: Pair) -> float:
        a, b = pair[:2]
        if self._logs:
            a, b = (math.copysign(1, score) * math.log(abs(score)) for score in (a, b))
        return self._objective.gain(b, a)

    def _scaled_gain(self, pair: Pair) -> float:
        if pair.stages_ahead:
            return math.copysign(1, pair.stages_ahead)
        return finite(self._gain(pair) / self._unit)

    def _ratio(self, gain: float) -> float:
        change = self._objective.improved(0.0, finite(gain * self._unit))
        if self._logs:
            return math.exp(min(math.copysign(1, self._a) * change, _LARGEST_LOG))
        return finite(1 + change / self._a)

    def _in_score_units(self, gain: float) -> float:
        if self._logs:
            return self._objective.gain(finite(self._a * self._ratio(gain)), self._a)
        return finite(gain * self._unit)


def pairs_needed(risk: float = RISK) -> int:
    """One more than the clear wins that would just exclude a gain."""
    return math.ceil(math.log(_wealth_to_exclude(risk) * len(_STAKES), 1 + max(_STAKES))) + 1


def _wealth_to_exclude(risk: float) -> float:
    return 2 / (risk * (1 - _LAST_LOOKS_SHARE))


def have_one_sign(scores: Sequence[float]) -> bool:
    return all(score > 0 for score in scores) or all(score < 0 for score in scores)


def _quantile(ascending: Sequence[float]) -> float:
    return ascending[round(_CLIPPING_QUANTILE * (len(ascending) - 1))] if ascending else 0.0


def _payoff(distance: float, scale: float) -> float:
    return distance and distance / max(scale, abs(distance))
