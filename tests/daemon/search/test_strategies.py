from collections import Counter

import pytest
from scripted_search import Climb

from hillclimbd.daemon.search.next_attempt import next_attempt


@pytest.mark.parametrize(("higher_is_better", "best"), [(True, "c003"), (False, "c002")])
def test_three_drafts_and_then_the_best_is_improved(higher_is_better, best):
    climb = Climb(problem={"higher_is_better": higher_is_better})
    assert climb.play(5, -2, 9, 1) == ["draft"] * 3 + [f"improve {best}"]


def test_a_fault_is_debugged_three_times_and_then_left():
    choices = Climb(greedy={"drafts": 1}).play(None, None, None, None, 1)
    assert choices == ["draft", "debug c001", "debug c002", "debug c003", "draft"]


def test_a_mended_draft_counts_as_a_draft():
    assert Climb(greedy={"drafts": 1}).play(None, 3, 4) == ["draft", "debug c001", "improve c002"]


def test_a_parent_that_yields_only_copies_is_left():
    choices = Climb(greedy={"drafts": 1}).play(1, "c001", "c001", "c001", 2)
    assert choices == ["draft", *["improve c001"] * 3, "improve c000"]


def test_a_tie_keeps_the_earlier_best_and_builds_on_the_fresher():
    climb = Climb(greedy={"drafts": 0})
    assert climb.play(0, 0) == ["improve c000", "improve c001"]
    assert climb.tree.best.id == "c000"


def test_a_blind_agent_only_improves():
    climb = Climb(kind="blind")
    climb.progress = 0.9
    assert climb.play(None, 1, 2) == ["improve c000", "improve c000", "improve c002"]


def test_a_stall_brings_a_new_approach_which_gets_its_turns():
    choices = Climb(baseline=10, greedy={"drafts": 0, "stall": 5}).play(*[1] * 5, 2, 3, 1, 4, 1, 1)
    assert choices[5:] == [
        "pivot",
        "improve c006",
        "improve c007",
        "improve c007",
        "improve c000",
        "pivot",
    ]


@pytest.mark.parametrize(("scores", "ensembles"), [((9, 1, 1), 1), ((None, None, 1), 2)])
def test_the_end_brings_an_ensemble_until_one_passes_or_two_fail(scores, ensembles):
    climb = Climb(debug_depth=0)
    climb.play(1, 3, 2)
    climb.progress = 0.8
    assert climb.play(*scores).count("ensemble c002") == ensembles
    assert climb.tree.candidates["c004"].origin.inspirations == ["s1/c003", "s1/c001"]


def test_evolve_starts_an_approach_on_each_island_and_keeps_them_apart_until_migration():
    climb = Climb(strategy="evolve", evolve={"islands": 2, "migration_interval": 8})
    assert climb.play(100, 5) == ["draft", "draft"]
    assert "improve c001" not in climb.play(1, 6, 1, 7)[1::2]
    climb.play(1)
    shown = next_attempt(climb.state, climb.search, 0)
    assert shown.island == 1
    assert "c001" in [shown.parent, *(name[-4:] for name in shown.inspirations)]


def test_evolve_weighs_score_against_use_and_keeps_the_winner_of_an_instance():
    climb = Climb(strategy="evolve", evolve={"islands": 1, "population": 3})
    climb.play(1, instances={"rare": 99})
    climb.play(2, 3, 4, 5, 6, instances={"rare": 0})
    parents = Counter(climb.start()[1] for _ in range(300))
    assert set(parents) <= {"improve c006", "improve c005", "improve c004", "improve c001"}
    assert parents["improve c006"] > parents["improve c005"] > parents["improve c004"]
    assert 30 < parents["improve c001"] < parents["improve c006"] < 200


def test_memory_has_a_fixed_size_and_a_poor_repair_is_no_gain():
    climb = Climb(baseline=10, greedy={"drafts": 0})
    climb.play(None, 3, *range(11, 60), *[1] * 50)
    lessons = climb.state.lessons.current()
    assert [each.score for each in lessons] == [59, 58, 57, 56, 55, 54, *[1] * 8]

    climb = Climb(baseline=10, greedy={"drafts": 0})
    climb.play(None, 3)
    assert [each.gain for each in climb.state.lessons.current()] == [-7, None]
