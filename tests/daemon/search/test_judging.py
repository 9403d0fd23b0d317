"""Noise, confirmation, the holdout's rule, and concurrency."""

import random
from itertools import pairwise

import pytest
from scripted_search import Climb

from hillclimb_client.protocol.statistics import median, t_quantile
from hillclimbd.model.events import ConcurrencyChanged
from hillclimbd.model.outcomes import AttemptOutcome


def test_statistics():
    assert (median([3, 1, 2]), median([1, 2])) == (2, 1.5)
    assert median([1.7e308, 1.6e308]) == pytest.approx(1.65e308)
    tabled = {(0.95, 1): 12.706, (0.95, 2): 4.303, (0.95, 5): 2.571, (0.99, 10): 3.169}
    assert {key: round(t_quantile(*key), 3) for key in tabled} == tabled


@pytest.mark.parametrize(
    ("band", "best"), [({}, "c002"), ({"min_improvement": 1}, "c001"), ({"noise_k": 2}, "c000")]
)
def test_a_gain_must_be_above_the_band(band, best):
    climb = Climb([-1, 0, 1], problem={"n_replicates": 3, **band})
    climb.play([0.5, 1.5, 2.5], [1, 2, 3])
    assert (climb.tree.noise.floor, climb.tree.best.id) == (1, best)


@pytest.mark.parametrize(
    ("rule", "best"), [("val", "c001"), ("holdout", "c003"), ("rank-blend", "c002")]
)
def test_the_holdouts_rules(rule, best):
    climb = Climb(holdout={"selection": rule})
    climb.play(9, 8, 1, 7)
    for name, held_out in {"c001": 1, "c002": 5, "c003": 6, "c004": 2}.items():
        climb.measure(name, held_out, split="holdout")
    assert climb.state.selected.candidate.id == best
    assert climb.tree.best.id == "c001"


def auto(scores, queued_s=0, throttled=False, **measured):
    """Return the places that `auto` goes through."""
    climb = Climb(concurrency={"parallel_agents": "auto"}, debug_depth=0)
    controller, places = climb.search.controller, [10]
    for score in scores:
        name, _ = climb.start()
        climb.finish(name, score, **measured)
        call = AttemptOutcome(
            agent="pi", started_at=0, ended_at=1, failure="rate_limit" if throttled else None
        )
        controller.saw_call(climb.tree.candidates[name].call_ended(call, queued_s))
        if advice := controller.advise(30):
            change = {
                "before": controller.job_limit,
                "to": advice.job_limit,
                "reason": advice.reason.text,
            }
            climb.state.apply(ConcurrencyChanged(search="s1", automatic=True, **change))
            places.append(advice.job_limit)
    return places


RISING, FLAT = range(1, 300), [-1] * 300


def test_each_signal_and_their_order():
    assert auto(RISING) == [10]
    assert auto(FLAT) == auto(RISING, wall_s=400) == auto(FLAT, wall_s=1) == [10, 15, 23, 30]
    down = [10, 6, 4, 2, 1]
    assert auto(RISING, wall_s=1) == auto([None] * 300, wall_s=400) == down
    assert auto(FLAT, throttled=True) == down


def test_auto_does_not_grow_while_calls_queue_for_slots():
    assert auto(FLAT, queued_s=5) == [10]


def test_swings_die_out_when_the_signals_disagree():
    rng = random.Random(0)
    places = auto([n if rng.random() < 0.04 else -1 for n in range(1, 3000)], wall_s=1)
    steps = [after > before for before, after in pairwise(places)]
    assert sum(a != b for a, b in pairwise(steps)) <= 4
