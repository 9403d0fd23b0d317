"""The real search loop without a daemon: on a simulated clock, with made-up agents and scores."""

import asyncio
import random
import selectors
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import anyio

from hillclimbd.daemon.engine.evaluator import Measured
from hillclimbd.daemon.engine.loop import run_search
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search import stop_conditions
from hillclimbd.daemon.search.next_attempt import next_attempt
from hillclimbd.daemon.search.state import RunState
from hillclimbd.model.events import Event
from hillclimbd.model.outcomes import AttemptOutcome, Measurement, Written
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.routes import AgentOperator, Route
from hillclimbd.model.run import RunContext, RunSpec, User
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.settings import Needs, RunSettings
from hillclimbd.model.steps import Assignment

MAX_JOBS = 1000


class _SkippingSelector(selectors.SelectSelector):
    """Moves the clock on instead of waiting."""

    now_s = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        assert timeout is not None, "every task waits for another"
        self.now_s += timeout
        return []


class MemoryJournal:
    def __init__(self) -> None:
        self.events: list[Event] = []

    def append(self, events: Sequence[Event], after: int, elapsed_s: float) -> list[Event]:
        for seq, event in enumerate(events, after + 1):
            self.events.append(event.model_copy(update={"seq": seq, "elapsed_s": elapsed_s}))
        return self.events[after:]


class Simulation:
    """A subclass says what its agent writes and what each run scores."""

    baseline_digest = "baseline"

    def __init__(
        self, settings: RunSettings, cores: int = 1, routes: Sequence[Route] = (), **problem: Any
    ) -> None:
        usual = {"id": "", "metric": "value", "higher_is_better": True, "baseline_file": "x"}
        context = RunContext(
            **dict.fromkeys(("run_id", "project", "folder", "source", "python"), ""),
            problem=Problem(**usual | problem),
            settings=settings,
            routes=dict.fromkeys(get_args(AgentOperator), list(routes) or [Route(agent="command")]),
        )
        owner, brief = User(uid=0, name=""), ProblemText(description="")
        spec = RunSpec(
            context=context, name="", owner=owner, created_at=0, brief=brief, seed_count=0
        )
        self._selector = _SkippingSelector()
        self.journal = MemoryJournal()
        self.run = Run(spec, self.journal, RunState(spec), self.now_s)
        self.cores = cores
        self.verifier_runs = 0
        self.chance = random.Random(settings.seed)

    async def call_agent(self, candidate: Candidate) -> dict[str, Any]:
        """Return fields of its outcome."""
        raise NotImplementedError

    async def run_verifier(self, task: Assignment) -> tuple[float | None, float]:
        """Return its score and its wall time."""
        raise NotImplementedError

    def metrics_of(self, task: Assignment) -> dict[str, float]:
        return {}

    def now_s(self) -> float:
        return self._selector.now_s

    def finish(self) -> RunState:
        """Run until every search has ended, or the run halts."""
        loop = asyncio.SelectorEventLoop(self._selector)
        loop.time = self.now_s
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._search())
        return self.run.state

    async def _search(self) -> None:
        self._free_cores = asyncio.Semaphore(self.cores)
        self.run.clock.set_active(True)
        async with anyio.create_task_group() as background:
            background.start_soon(self.run.enforce_time_budget)
            async with anyio.create_task_group() as searches:
                for name in self.run.state.searches:
                    source = _Source(self, name)
                    searches.start_soon(run_search, self.run, name, source, self, lambda: MAX_JOBS)
            background.cancel_scope.cancel()

    def capacity(self, cores: int) -> int:
        return self.cores // cores

    async def measure(self, tasks: Sequence[Assignment], needs: Needs, purpose: str) -> Measured:
        async with self._free_cores:
            is_pair = tasks[0].split == "confirm"
            order = self.chance.sample(range(len(tasks)), len(tasks)) if is_pair else [0]
            runs = {side: await self._measure_one(tasks[side]) for side in order}
        return Measured([runs[side] for side in sorted(runs)], 0)

    async def _measure_one(self, task: Assignment) -> Measurement:
        self.verifier_runs += 1
        started_at = self.now_s()
        score, wall_s = await self.run_verifier(task)
        return Measurement(
            score=score,
            metrics=self.metrics_of(task),
            error="it crashed" if score is None and task.split != "tests" else None,
            started_at=started_at,
            ended_at=started_at + wall_s,
            wall_s=wall_s,
            host="simulated",
            cpus=1,
            cores=[0],
            cpu_s=wall_s,
            cpu_demand=1,
            peak_memory_bytes=0,
        )


class _Source:
    def __init__(self, simulation: Simulation, search: str) -> None:
        self._simulation = simulation
        self._search = simulation.run.state.searches[search]

    async def copy_starting_point(self, name: str, seed: int | None) -> Written:
        return Written(digest=self._simulation.baseline_digest)

    async def write(self, unfinished: Candidate | None) -> Candidate | None:
        simulation, tree = self._simulation, self._search.tree
        run, started_at = simulation.run, simulation.now_s()
        if not (candidate := unfinished):
            if run.reason_to_end(self._search.name):
                return None
            progress = stop_conditions.progress(run.state, tree, run.clock.elapsed_s)
            run.record(opened := next_attempt(run.state, self._search, progress))
            candidate = tree.candidates[opened.candidate]
        if not candidate.written:
            found = await simulation.call_agent(candidate)
            times = {"started_at": started_at, "ended_at": simulation.now_s()}
            run.record(candidate.call_ended(AttemptOutcome(agent="command", **times, **found), 0))
        return candidate

    async def propose_values(self, candidate: Candidate) -> None:
        """No simulated program has parameters."""


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
