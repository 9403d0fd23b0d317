"""A run without a daemon: the real `hillclimbd.daemon.search`, fed with made-up scores."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args

from hillclimbd.daemon.search import challenge, verdict
from hillclimbd.daemon.search.remeasuring import MoreRuns
from hillclimbd.daemon.search.state import RunState, SearchState
from hillclimbd.model.events import Event, ReplicateEnded, SearchEnded
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.routes import AgentOperator, Route
from hillclimbd.model.run import RunContext, RunSpec, User
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Contender, Tree
from hillclimbd.model.settings import RunSettings


def simulated_run(settings: RunSettings, **problem: Any) -> RunState:
    context = RunContext(
        **dict.fromkeys(("run_id", "project", "folder", "source", "python"), ""),
        problem=Problem(**{"id": "", "metric": "value", "higher_is_better": True} | problem),
        settings=settings,
        routes={operator: [Route(agent="command")] for operator in get_args(AgentOperator)},
    )
    owner, brief = User(uid=0, name=""), ProblemText(description="")
    return RunState(
        RunSpec(context=context, name="", owner=owner, created_at=0, brief=brief, seed_count=0)
    )


class Verifier:
    """Makes the runs that challenges and the verdict ask for, one after another."""

    def __init__(
        self,
        state: RunState,
        measure: Callable[[Candidate], float | None],
        run_s: float,
        rng: random.Random,
    ) -> None:
        self.runs = 0
        self._state = state
        self._measure = measure
        self._run_s = run_s
        self._rng = rng

    def score(self, candidate: Candidate, progress: float) -> None:
        tree, budget = (
            self._state.searches[candidate.search].tree,
            self._state.context.settings.budget,
        )
        for seed in range(tree.problem.n_replicates):
            self._run(candidate, seed=seed)
        while not candidate.settled:
            allowance = challenge.Allowance.of(tree, budget, progress, at_once=1)
            self._take(
                tree, challenge.next_step(tree, Contender(candidate, candidate.trial), allowance)
            )

    def conclude(self, search: SearchState, elapsed_s: float) -> None:
        while True:
            step = verdict.next_step(search.tree, self._state.context, elapsed_s, at_once=1)
            if isinstance(step, verdict.Conclusion):
                return self._state.apply(
                    SearchEnded(search=search.name, reason="done", **step._asdict())
                )
            self._take(search.tree, step)

    def _take(self, tree: Tree, step: MoreRuns | Sequence[Event]) -> None:
        if not isinstance(step, MoreRuns):
            for event in step:
                self._state.apply(event)
            return
        seed = tree.take_seed()
        for candidate, _ in self._rng.sample(step.contenders, len(step.contenders)):
            self._run(candidate, seed=seed, split="confirm", purpose=step.purpose)

    def _run(self, candidate: Candidate, **keys: Any) -> None:
        self.runs += 1
        score = self._measure(candidate)
        replicate = ReplicateEnded(
            search=candidate.search,
            candidate=candidate.id,
            score=score,
            error="it crashed" if score is None else None,
            started_at=self.runs * self._run_s,
            ended_at=(self.runs + 1) * self._run_s,
            wall_s=self._run_s,
            queued_s=0,
            host="simulated",
            cpus=1,
            cores=[0],
            cpu_s=self._run_s,
            cpu_demand=1,
            peak_memory_bytes=0,
            seq=self.runs,
            **keys,
        )
        self._state.apply(replicate)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
