"""The strategy, fed with events."""

import pytest

from hillclimbd.model.events import AttemptEnded, CandidateOpened, ReplicateEnded
from hillclimbd.model.problem import Problem
from hillclimbd.model.routes import Route
from hillclimbd.model.run import Site
from hillclimbd.model.settings import RunSettings
from hillclimbd.search import greedy
from hillclimbd.search.candidate import median
from hillclimbd.search.tree import Tree

TIMES = {"started_at": 0, "ended_at": 1, "queued_s": 0}
USAGE = {"cpus": 1, "cores": [0], "host": "h", "wall_s": 1, "cpu_s": 1, "cpu_demand": 1}


class Climb:
    def __init__(self, higher_is_better=True, agent="command", **stated):
        problem = Problem(
            id="p", metric="m", higher_is_better=higher_is_better, verifier="v", output_artifacts=[]
        )
        self.tree = Tree(problem)
        routes = {"improve": [Route(agent=agent)]}
        self.site = Site.model_construct(settings=RunSettings(greedy=stated), routes=routes)
        self.finish(self._open("baseline", None), 0)

    def start(self):
        """Return the new candidate's id, and what was chosen for it."""
        operator, parent = greedy.choose(self.tree, self.site)
        parent_id = parent and parent.id
        return self._open(operator, parent_id), f"{operator} {parent_id or ''}".strip()

    def finish(self, name, score):
        """A score of None is a failure, and the id of a candidate is a copy of it."""
        candidate = self.tree.candidates[name]
        about = {"search": "s1", "candidate": name, **TIMES}
        digest = score if isinstance(score, str) else name
        self.tree.apply(
            AttemptEnded(
                **about, agent="command", operator=candidate.operator, parent=None, digest=digest
            )
        )
        if isinstance(score, str):
            self.tree.apply(candidate.judgement("abandoned"))
        else:
            self.tree.apply(
                ReplicateEnded(**about, **USAGE, seed=0, score=score, peak_memory_bytes=0)
            )
            self.tree.apply(candidate.trial_judgement())

    def play(self, *scores):
        choices = []
        for score in scores:
            name, choice = self.start()
            self.finish(name, score)
            choices.append(choice)
        return choices

    def _open(self, operator, parent):
        name = self.tree.next_id
        self.tree.apply(
            CandidateOpened(search="s1", candidate=name, operator=operator, parent=parent)
        )
        return name


@pytest.mark.parametrize(("higher_is_better", "best"), [(True, "c003"), (False, "c002")])
def test_three_drafts_and_then_the_best_is_improved(higher_is_better, best):
    assert Climb(higher_is_better).play(5, -2, 9, 1) == ["draft"] * 3 + [f"improve {best}"]


def test_a_fault_is_debugged_three_times_and_then_left():
    choices = Climb(drafts=1).play(None, None, None, None, 1)
    assert choices == ["draft", "debug c001", "debug c002", "debug c003", "draft"]


def test_a_mended_draft_counts_as_a_draft():
    assert Climb(drafts=1).play(None, 3, 4) == ["draft", "debug c001", "improve c002"]


def test_jobs_in_flight_spread_over_the_best_few():
    climb = Climb(drafts=2)
    climb.play(1, 2)
    parents = [climb.start()[1] for _ in range(4)]
    assert parents == ["improve c002", "improve c001", "improve c000", "improve c002"]


def test_a_parent_that_yields_only_copies_is_left():
    choices = Climb(drafts=1).play(1, "c001", "c001", "c001", 2)
    assert choices == ["draft", *["improve c001"] * 3, "improve c000"]


def test_a_tie_keeps_the_earlier_best_and_builds_on_the_fresher():
    climb = Climb(drafts=0)
    assert climb.play(0, 0) == ["improve c000", "improve c001"]
    assert climb.tree.best.id == "c000"


def test_a_blind_agent_only_improves():
    assert Climb(agent="mutate").play(None, 1, 2) == [
        "improve c000",
        "improve c000",
        "improve c002",
    ]


def test_a_median_stays_finite():
    assert (median([3, 1, 2]), median([1, 2]), median([1.7e308, 1.7e308, 1.6e308, 1.6e308])) == (
        2,
        1.5,
        pytest.approx(1.65e308),
    )
