"""What a challenge does when the leader changes or time is short."""

import pytest
from scripted_search import AMPLE, Climb

from hillclimbd.daemon.search import challenge
from hillclimbd.daemon.search.challenge import Allowance
from hillclimbd.daemon.search.remeasuring import MoreRuns
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.search.candidate import Contender


def scored(climb, score):
    """Return a new trial that has its first score and is not yet judged."""
    name, _ = climb.start()
    candidate = climb.tree.candidates[name]
    written = AttemptOutcome(agent="command", digest=name, started_at=0, ended_at=1)
    climb.state.apply(candidate.call_ended(written, 0))
    climb.measure(name, score, wall_s=1)
    return Contender(candidate, candidate.trial)


@pytest.fixture
def climb():
    """The baseline scores 100, give or take 9."""
    climb = Climb(100)
    for score in 90, 110, 92, 108:
        climb.measure("c000", score, climb.tree.take_seed(), 1, split="confirm", purpose="repeat")
    return climb


def judge(climb, contender, allowance):
    for event in challenge.next_step(climb.tree, contender, allowance):
        climb.state.apply(event)
    return contender.trial.challenge


def test_a_trial_that_was_winning_gets_to_meet_a_new_leader(climb):
    winning = scored(climb, 60)
    for _ in range(6):
        pair = {"seed": climb.tree.take_seed(), "split": "confirm", "purpose": "challenge"}
        for name, score in ("c000", 100), (winning.candidate.id, 130):
            climb.measure(name, score, wall_s=1, **pair)
    assert judge(climb, other := scored(climb, 112), Allowance()).won

    scarce = Allowance(total_s=60, left_s=10, trials_left=50)
    assert challenge.next_step(climb.tree, winning, scarce) == MoreRuns(
        "challenge", (other, winning)
    )


def test_a_leader_with_one_lucky_score_is_not_taken_to_be_exact(climb):
    assert judge(climb, scored(climb, 112), Allowance()).outcome == "unconfirmed"
    assert judge(climb, scored(climb, 111.9), Allowance()).outcome == "unclear"
    assert not judge(climb, scored(climb, 112.1), Allowance()).won
    assert challenge.next_step(climb.tree, scored(climb, 105), AMPLE).purpose == "challenge"


def test_a_trial_far_behind_a_fresh_score_of_the_leader_gets_no_pairs(climb):
    behind = scored(climb, 20)
    assert challenge.next_step(climb.tree, behind, AMPLE) == MoreRuns(
        "screen", (climb.tree.leader,)
    )
    climb.measure("c000", 99, climb.tree.take_seed(), 1, split="confirm", purpose="screen")
    fared = judge(climb, behind, AMPLE)
    assert (fared.outcome, fared.pairs) == ("worse", 0)
