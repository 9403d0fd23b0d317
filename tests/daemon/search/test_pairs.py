"""The statistics of pairs, and the words for what they find."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hillclimb_client.protocol.objective import Objective
from hillclimb_client.views.verdicts import change
from hillclimbd.daemon.search.pairs import Evidence, Pair, pairs_needed

HIGHER, LOWER = Objective(True), Objective(False)
NOISES = {
    "normal": lambda rng, run: rng.lognormvariate(0, 0.05),
    "heavy tails": lambda rng, run: 1 + 0.02 * math.tan(rng.random() * math.pi / 2),
    "drift alone": lambda rng, run: 1.01**run,
    "the second of a pair is slower": lambda rng, run: 1 + run % 2 + rng.random() / 100,
    "ties": lambda rng, run: 1 + (rng.random() < 0.2),
}


def pairs(noise, seed, count, ratio=1.0):
    rng = random.Random(seed)
    for number in range(count):
        first, second = (noise(rng, 2 * number + place) for place in (0, 1))
        b_first = rng.random() < 0.5
        a, b = (second, first) if b_first else (first, second)
        yield Pair(a, b * ratio, b_first=b_first)


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_looking_after_every_pair_seldom_finds_a_change_that_is_not_there(noise):
    def ever_wins(seed):
        drawn = list(pairs(noise, seed, 30))
        return any(Evidence(drawn[:count], HIGHER).wealth >= 20 for count in range(1, 31))

    assert sum(map(ever_wins, range(200))) <= 10


@pytest.mark.parametrize("count", [6, 9, 10, 25])
@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_intervals_hold_the_truth(noise, count):
    found = [Evidence(list(pairs(noise, n, count, 1.03)), LOWER).estimate() for n in range(300)]
    assert (
        sum(each.ratio.low - 1e-6 <= 1.03 <= each.ratio.high + 1e-6 for each in found) >= 0.93 * 300
    )


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_so_do_those_of_very_few_pairs(noise, count):
    found = [Evidence(list(pairs(noise, n, count)), LOWER).estimate() for n in range(200)]
    assert sum(each.ratio.low <= 1 <= each.ratio.high for each in found) >= 190


def test_an_outlier_hardly_moves_the_estimate():
    drawn = list(pairs(lambda rng, run: rng.lognormvariate(0, 0.01), 0, 30, ratio=0.96))
    clean = Evidence(list(drawn), LOWER).estimate().ratio
    drawn[3], drawn[17] = Pair(1, 50), Pair(1, 1.8)
    outcome, _, ratio = Evidence(drawn, LOWER).estimate()
    assert (outcome, ratio.mean) == ("better", pytest.approx(clean.mean, abs=0.003))


def test_a_few_pairs_show_a_change_only_if_their_scores_lie_apart():
    apart = [Pair(1.0, 2.0), Pair(1.1, 2.1), Pair(0.9, 2.0), Pair(1.0, 1.9)]
    assert [Evidence(apart[:n], HIGHER).estimate().outcome for n in (3, 4)] == ["unclear", "better"]
    drifting = [Pair(run, run + 1) for run in (100, 102, 104, 106)]
    assert Evidence(drifting, HIGHER).estimate().outcome == "unclear"


def test_a_gain_carries_over_as_a_ratio_under_drift_and_as_a_difference_near_zero():
    assert Evidence([Pair(1.8, 0.9)] * 3, LOWER).applied_to(1.0) == pytest.approx(0.5)
    assert Evidence([Pair(0.05, 10.05)] * 3, HIGHER).applied_to(0.001) == pytest.approx(10.001)


def test_success_rates_compare_by_their_means():
    rng = random.Random(0)
    drawn = [Pair(float(rng.random() < 0.5), float(rng.random() < 0.8)) for _ in range(200)]
    outcome, gain, ratio = Evidence(drawn, HIGHER).estimate()
    assert (outcome, gain.low < 0.3 < gain.high, ratio) == ("better", True, None)


SCORES = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0, -1.0])


@given(st.lists(st.tuples(SCORES, SCORES), min_size=2, max_size=pairs_needed() + 2), st.booleans())
def test_any_scores_give_an_ordered_interval_that_agrees_with_the_outcome(scores, higher):
    evidence = Evidence([Pair(*each) for each in scores], Objective(higher))
    outcome, gain, ratio = evidence.estimate()
    assert all(each.low <= each.mean <= each.high for each in (gain, ratio) if each)
    assert outcome != "better" or gain.low >= 0
    assert outcome != "worse" or gain.high <= 0
    assert math.isfinite(evidence.applied_to(scores[0][0]))


@pytest.mark.parametrize(
    ("ratio", "metric", "objective", "baseline", "said"),
    [
        ((0.956, 0.947, 0.965), "seconds", LOWER, 2, "4.4% faster (3.5% to 5.3%)"),
        ((1.12, 1.1, 1.15), "wall_ms", LOWER, 2, "12% slower (10% to 15%)"),
        ((0.25, 0.2, 0.3), "run time", LOWER, 2, "4.0× faster (3.3× to 5.0×)"),
        ((0.997, 0.985, 1.009), "seconds", LOWER, 2, "0.3% faster (0.9% slower to 1.5% faster)"),
        ((0.9, 0.9, 0.9), "rmse", LOWER, 2, "10% better"),
        ((0.9, 0.8, 0.95), "reward", HIGHER, -3, "10% better (5.0% to 20%)"),
        ((1.0, 1.0, 1.0), "points", HIGHER, 2, "the same"),
        ((1.5, None, None), "points", HIGHER, 2, "50% better"),
    ],
)
def test_a_ratio_in_words(ratio, metric, objective, baseline, said):
    interval = dict(zip(("mean", "low", "high"), ratio, strict=True))
    assert "".join(change(interval, metric, objective, baseline)) == said
