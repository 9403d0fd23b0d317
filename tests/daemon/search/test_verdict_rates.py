"""Whole searches on simulated scores: a short, seeded form of `benchmarks/verdicts.py`."""

from statistics import fmean

import pytest

from benchmarks import verdicts
from benchmarks.verdicts import MACHINES, QUICK_S, SLOW_S

each_machine = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)


@each_machine
@pytest.mark.parametrize(("run_s", "seeds"), [(QUICK_S, 40), (SLOW_S, 100)])
def test_equal_candidates_seldom_get_a_gain(machine, run_s, seeds):
    assert verdicts.false_gains(machine, seeds, run_s, attempts=12) <= 0.05


@each_machine
def test_intervals_hold_the_truth_and_a_real_gain_is_found(machine):
    held, found = verdicts.coverage(machine, seeds=60)
    assert held >= 0.93
    assert found >= 0.9


def test_a_noisy_search_keeps_its_real_gains():
    assert min(each.net_steps for each in verdicts.gains_kept(5, QUICK_S)) >= 15
    by_first_scores = verdicts.gains_kept(20, QUICK_S, confirm_replicates=0)
    assert fmean(each.net_steps for each in by_first_scores) < 8


def test_measuring_again_keeps_to_its_share_and_what_it_cannot_test_is_no_gain():
    results = [verdicts.search(verdicts.steady, [1.03] * 20, seed, run_s=40) for seed in range(20)]
    # The verdict has a quarter of the search's time.
    assert max(each.runs for each in results) <= 21 * 2 * 1.25 + 1
    few = [verdicts.search(verdicts.steady, [2.0], seed, run_s=600) for seed in range(5)]
    assert {(each.verdict, each.truth) for each in few} == {("unconfirmed", 2.0)}
