"""A search that is fed with events, as the engine would."""

import itertools

from hillclimbd.daemon.search import challenge
from hillclimbd.daemon.search.next_attempt import next_attempt
from hillclimbd.daemon.search.remeasuring import MoreRuns
from hillclimbd.daemon.search.state import RunState
from hillclimbd.model.events import CandidateOpened, ReplicateEnded
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.routes import Route
from hillclimbd.model.run import RunContext, RunSpec, User
from hillclimbd.model.search.candidate import Contender
from hillclimbd.model.settings import RunSettings

AMPLE = challenge.Allowance(total_s=1e9, left_s=1e9)
TIMES = {"started_at": 0, "ended_at": 1}
USAGE = {"cpus": 1, "cores": [0], "host": "h", "cpu_s": 1, "cpu_demand": 1, "peak_memory_bytes": 0}


class Climb:
    def __init__(self, baseline=0, kind="command", problem=(), **settings):
        keys = {"id": "p", "metric": "m", "higher_is_better": True, "output_artifacts": []}
        self.context = RunContext(
            **dict.fromkeys(("run_id", "project", "folder", "source", "python"), ""),
            problem=Problem(**keys | dict(problem)),
            settings=RunSettings(**settings),
            routes={"improve": [Route(agent="any", kind=kind)]},
        )
        owner, brief = User(uid=0, name="a"), ProblemText(description="")
        self.state = RunState(
            RunSpec(
                context=self.context, name="", owner=owner, created_at=0, brief=brief, seed_count=0
            )
        )
        self.search = self.state.searches["s1"]
        self.tree = self.search.tree
        self.progress = 0.0
        self._seqs = itertools.count(1)
        self.state.apply(
            CandidateOpened(search="s1", candidate="c000", operator="baseline", digest="c000")
        )
        self.score("c000", baseline)

    def start(self):
        """Return the new candidate's id, and what was chosen for it."""
        self.state.apply(opened := next_attempt(self.state, self.search, self.progress))
        operator = "pivot" if opened.pivot else opened.operator
        return opened.candidate, f"{operator} {opened.parent or ''}".strip()

    def finish(self, name, score, **measured):
        """A score of None is a failure, a list gives replicates, and an id makes it a copy."""
        candidate = self.tree.candidates[name]
        digest = score if isinstance(score, str) else name
        outcome = AttemptOutcome(agent="command", digest=digest, notes=f"note {name}", **TIMES)
        self.state.apply(candidate.call_ended(outcome, 0))
        if isinstance(score, str):
            self.state.apply(candidate.judgement("abandoned"))
        else:
            self.score(name, score, **measured)

    def score(self, name, score, **measured):
        for seed, each in enumerate(score if isinstance(score, list) else [score]):
            self.measure(name, each, seed=seed, **measured)
        candidate = self.tree.candidates[name]
        while not candidate.settled:
            step = challenge.next_step(self.tree, Contender(candidate, candidate.trial), AMPLE)
            if not isinstance(step, MoreRuns):
                for event in step:
                    self.state.apply(event)
                continue
            # Each repeats its median.
            seed = self.tree.take_seed()
            for again, trial in step.contenders:
                keys = {"split": "confirm", "purpose": step.purpose, "wall_s": 1}
                self.measure(again.id, trial.typical.score, seed, **keys)

    def measure(self, name, score, seed=0, wall_s=60, **keys):
        keys["seq"] = next(self._seqs)
        about = {"search": "s1", "candidate": name, "seed": seed, "wall_s": wall_s, "queued_s": 0}
        self.state.apply(ReplicateEnded(**about, **TIMES, **USAGE, **keys, score=score))

    def play(self, *scores, **measured):
        choices = []
        for score in scores:
            name, choice = self.start()
            self.finish(name, score, **measured)
            choices.append(choice)
        return choices
