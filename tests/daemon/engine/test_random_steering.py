"""The search loop under seeded random steering, with tuning, noise, limits and restarts."""

import random

import anyio
import pytest

from benchmarks import simulated
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.state import RunState
from hillclimbd.model import events
from hillclimbd.model.metrics import FurtherObjective, Limit
from hillclimbd.model.settings import RunSettings

SPACE = {"a": {"type": "float", "low": 0, "high": 1, "default": 0.5}}


class Steered(simulated.Simulation):
    def __init__(self, seed):
        self.seed, pick = seed, random.Random(seed).choice
        self.noise, self.size_noise, self.tunes = pick([0, 0, 0.05]), pick([0, 0.1]), pick([0, 1])
        settings = RunSettings(
            seed=seed,
            strategy=pick(["greedy", "evolve"]),
            budget={"max_evaluations": 15},
            concurrency={"parallel_agents": pick([1, 3])},
        )
        limits = pick([[], [Limit.parse("kb <= 1")], [Limit.parse("kb <= 0.8")]])
        objectives = pick([[], [FurtherObjective.parse("kb:min")]])
        super().__init__(settings, 2, limits=limits, objectives=objectives)

    @property
    def tree(self):
        return self.run.state.searches["s1"].tree

    async def call_agent(self, candidate):
        await anyio.sleep(5 * self.chance.random())
        return {"digest": candidate.name, "params": SPACE if self.tunes else None}

    def truth(self, task):
        """Return a score and a size."""
        own = random.Random(f"{self.seed} {task.candidate} {task.trial}")
        return (1, 0.9) if task.candidate == "c000" else (1 + own.random(), 0.5 + own.random())

    async def run_verifier(self, task):
        await anyio.sleep(1)
        crashes = task.candidate != "c000" and self.chance.random() < 0.03
        return None if crashes else self.truth(task)[0] + self.chance.gauss(0, self.noise), 1

    def metrics_of(self, task):
        return {"kb": self.truth(task)[1] + self.chance.gauss(0, self.size_noise)}

    def act(self):
        tree, pick = self.tree, self.chance.choice
        named = pick([tree.best, pick(list(tree.candidates.values()))])
        if named.id == "c000":
            about = {"operator": "added", "digest": tree.next_id, "stored_as": "x"}
            return [events.CandidateOpened(search="s1", candidate=tree.next_id, **about)]
        if named.evaluated and named.settled and not named.rejected and pick([0, 0, 0, 1]):
            return [events.FocusChanged(search="s1", on=named.id)]
        about = {"search": "s1", "root": named.id, "why": None, "undo": named.id in named.rejected}
        family = reversed(tree.family(named))
        return [events.CandidateRejected(candidate=each.id, **about) for each in family]

    async def _search(self):
        while not self.run.has_ended:
            with anyio.move_on_after(self.chance.uniform(3, 20)):
                await super()._search()
            state = RunState(self.run.spec)
            for event in self.journal.events:
                state.apply(event)
            assert leader_of(state) == leader_of(self.run.state)
            allowed = list(filter(self.tree.may_build_on, self.tree.ranked()))
            assert list(self.tree.ranked(in_focus=True)) == allowed
            self.run = Run(self.run.spec, self.journal, state, self.now_s)
            if self.tree.best and self.tree.tally.steered < 8:
                self.run.record(*self.act())


def leader_of(state):
    leader = state.searches["s1"].tree.leader
    return leader and (leader.candidate.id, leader.trial.number)


@pytest.mark.parametrize("seed", range(40))
def test_only_what_counts_and_was_checked_leads_or_is_on_the_front(seed, monkeypatch):
    async def propose(source, candidate):
        return {"a": search.chance.random()}

    monkeypatch.setattr(simulated._Source, "propose_values", propose)
    (search := Steered(seed)).finish()
    tree = search.tree
    assert tree.urgent == tree.unsettled == {}
    for candidate, trial in [tree.leader, *tree.front]:
        assert not candidate.rejected
        assert None not in (candidate.score, trial.score)
        assert trial.confirmations or trial.standing.missed or candidate.id == "c000"
    within = [trial for _, trial in tree.ranked_trials() if not trial.standing.missed]
    assert tree.has_result == bool(within)
    assert not any(map(tree.front.admits, within))
    if within and not tree.is_noisy:
        assert not tree.beats(within[0], tree.best.trial)
