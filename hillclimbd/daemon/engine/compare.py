"""`hillclimb compare`: measures pairs until the result is certain or the budget is spent."""

import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from anyio.to_thread import run_sync

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.objective import Objective, finite
from hillclimb_client.protocol.replies import Comparison, Ratio, SideScores
from hillclimb_client.protocol.statistics import median
from hillclimb_client.protocol.wording import count
from hillclimbd.daemon.engine import pairing, scratch_run
from hillclimbd.daemon.engine.evaluator import LocalEvaluator
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.search.pairs import Evidence, Pair
from hillclimbd.daemon.search.together import (
    CHECKING_PAIRS,
    TIME,
    busy_share,
    contradict,
    wait_alike,
)
from hillclimbd.daemon.services import StepSender, with_retries
from hillclimbd.model.comparison import MAX_PAIRS, Method, TimeCommand
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Load
from hillclimbd.rpc.link import Emit

_EXACT_PAIRS = 3
# Judging takes time in proportion to the pairs, so many are judged only as they grow by this much.
_GROWTH_BETWEEN_LOOKS = 1.04
_PROGRESS_PAUSE_S = 0.5
# Back-to-back pairs that check whether CPU time is a fair measure.
_MOST_CHECKING_PAIRS = 6

# Each returns the runs of A and B, and how long they waited for their lease.
MeasurePair = Callable[[], Awaitable[tuple[Sequence[Measurement], float]]]
_SAME_CODE = (
    "A and B differ in no file that the benchmark runs. If they should, it may be using an"
    " installed or a stale copy, which --setup or --build has to make anew."
)


@dataclass
class Sampling:
    """Collects pairs, either a fixed number or as many as a time budget allows."""

    pairs: int | None
    budget_s: float
    emit: Emit
    spent_s: float = 0.0
    # Of the pairs that stood although they were disturbed.
    disturbed: int = 0
    _told_at: float = field(default=-math.inf, init=False)

    async def collect(
        self,
        measure: MeasurePair,
        objective: Objective,
        pairs: list[Pair],
        may_repeat: bool = False,
    ) -> None:
        """Add to `pairs`. With `may_repeat`, stop once the scores repeat exactly."""
        look_at, pair_s = 0.0, 0.0
        while len(pairs) < (self.pairs or MAX_PAIRS):
            if not self.pairs and pairs and self.spent_s + pair_s > self.budget_s:
                return
            before_s = self.spent_s
            pairs.append(Pair.of(*await self.take(measure)))
            pair_s = self.spent_s - before_s
            await self._tell(pairs)
            if not self.pairs and len(pairs) >= look_at:
                look_at = len(pairs) * _GROWTH_BETWEEN_LOOKS
                if (may_repeat and _are_exact(pairs)) or Evidence(pairs, objective).is_settled:
                    return

    async def take(self, measure: MeasurePair) -> Sequence[Measurement]:
        if not self.spent_s:
            await self.emit("Queued for the first pair")
        began = time.monotonic()
        runs, queued_s = await measure()
        self.spent_s += time.monotonic() - began - queued_s
        self.disturbed += any("disturbed" in each.flags for each in runs)
        return runs

    async def _tell(self, pairs: list[Pair]) -> None:
        if time.monotonic() - self._told_at >= _PROGRESS_PAUSE_S:
            self._told_at = time.monotonic()
            made = len(pairs)
            done = f"{made} of {self.pairs} pairs" if self.pairs else count(made, "pair")
            a, b = median([each.a for each in pairs]), median([each.b for each in pairs])
            await self.emit(f"{done} in {format_duration(self.spent_s)}: A {a:.4g}, B {b:.4g}")


@dataclass(frozen=True)
class Commands:
    sender: StepSender
    commands: tuple[str, str]
    folder: str
    environment: dict[str, str]
    cpus: int

    async def compare(self, sampling: Sampling, together: bool) -> Comparison:
        scheduler = self.sender.services.scheduler
        scheduler.require_possible(self.sender.user.name, Needs(self.cpus), for_exec=True)
        checking = partial(self._pair, together=False, sampled=True)
        methods = _Methods(self._back_to_back, checking, self._together if together else None)
        return await _compare(methods, sampling, TIME, "seconds")

    async def _back_to_back(self) -> tuple[Sequence[Measurement], float]:
        waits: list[float] = []

        async def measure() -> list[Measurement]:
            runs, queued_s = await self._pair(together=False)
            waits.append(queued_s)
            return runs

        return await pairing.until_undisturbed(measure, lambda _: None), sum(waits)

    async def _together(self) -> tuple[Sequence[Measurement], float]:
        """Other processes slow both sides alike and add to no CPU time, so they void no pair."""
        runs, queued_s = await self._pair(together=True)
        return [run.model_copy(update={"score": run.cpu_s, "flags": []}) for run in runs], queued_s

    async def _pair(self, together: bool, sampled: bool = False) -> tuple[list[Measurement], float]:
        """Each pair queues anew, so that a comparison takes its turns like any other work."""
        step = partial(TimeCommand, folder=self.folder, environment=self.environment)
        seed, evaluator = random.getrandbits(31), LocalEvaluator(self.sender)
        steps = [partial(step, command=each, seed=seed, sampled=sampled) for each in self.commands]
        needs, purpose = Needs(self.cpus), "comparing two commands"
        measure = partial(evaluator.measure_steps, steps, needs, purpose, together)
        runs, queued_s = await with_retries(measure)
        for side, run in zip("AB", runs, strict=True):
            if run.error:
                raise scratch_run.failure_of(run, f"Command {side} {run.error}")
        return runs, queued_s


class SideFailed(Exception):
    def __init__(self, side: str, run: ReplicateEnded) -> None:
        self.side, self.run = side, run


async def compare_solutions(
    sender: StepSender, load: Load, sampling: Sampling, together: bool
) -> Comparison:
    """The two solutions, or the two revisions, are the seeds of `load`."""
    plan = await sender.send(load)
    noun = "Revision" if plan.problem.repository else "Solution"
    async with scratch_run.open_scratch_run(sender, load, plan, sampling.emit) as scratch:
        subjects, broken = scratch.subjects[:2], scratch.subjects[2:]
        for side, subject in zip("AB", subjects, strict=True):
            if plan.problem.has_tests and (tests := await scratch.measurer.tests(subject)).error:
                raise scratch_run.failure_of(tests, f"{noun} {side} has no score: {tests.error}")
        try:
            found = await compare_subjects(scratch.measurer, subjects, sampling, together)
        except SideFailed as failed:
            what = f"{noun} {failed.side} has no score: {failed.run.error}"
            raise scratch_run.failure_of(failed.run, what) from None
        if broken and found["verdict"] == "unclear":
            runs: list[ReplicateEnded] = []
            await scratch.measurer.replicates(broken[0], [0], False, runs.append)
            found["warnings"] += [] if runs[-1].error else [_SAME_CODE]
    found["warnings"][:0] = scratch.warnings
    return found


async def compare_subjects(
    measurer: Measurer,
    subjects: Sequence[Subject],
    sampling: Sampling,
    together: bool,
    next_seed: Callable[[], int] | None = None,
    on_runs: Callable[..., object] = lambda *_: None,
) -> Comparison:
    problem, next_seed = measurer.context.problem, next_seed or itertools.count().__next__

    async def measure(together: bool = False) -> tuple[Sequence[Measurement], float]:
        made: list[ReplicateEnded] = []
        await measurer.pair(
            subjects, next_seed(), None, lambda *runs: made.extend(runs), together=together
        )
        on_runs(*made[-2:])
        for side, run in zip("AB", made[-2:], strict=True):
            if run.error:
                raise SideFailed(side, run)
        runs = _on_shared_cases(made[-2:]) if problem.repository else made[-2:]
        return runs, sum(run.queued_s for run in made)

    methods = _Methods(measure, measure, partial(measure, True) if together else None)
    return await _compare(methods, sampling, problem.objective, problem.metric, may_repeat=True)


def _on_shared_cases(runs: Sequence[Measurement]) -> Sequence[Measurement]:
    """Two revisions may differ in a harness's cases, and then so do their means."""
    a, b = (run.instances.keys() for run in runs)
    if a == b:
        return runs
    if not a & b:
        raise FailedPrecondition("The two benchmarks have no case in common. Compare others.")
    means = (geometric_mean([run.instances[name] for name in a & b]) for run in runs)
    return [run.model_copy(update={"score": mean}) for run, mean in zip(runs, means, strict=True)]


class _Methods(NamedTuple):
    back_to_back: MeasurePair
    # Back to back, with what it takes to tell how busy each side is.
    checking: MeasurePair
    together: MeasurePair | None


async def _compare(
    methods: _Methods,
    sampling: Sampling,
    objective: Objective,
    metric: str,
    may_repeat: bool = False,
) -> Comparison:
    pairs, warnings = list[Pair](), list[str]()
    if methods.together:
        found = await _try_together(methods.checking, methods.together, sampling, pairs)
        if not isinstance(found, str):
            return found
        warnings.append(f"{found}, so they were measured back to back.")
    await sampling.collect(methods.back_to_back, objective, pairs, may_repeat)
    fewest = min(max(sampling.pairs or _EXACT_PAIRS, 2), _EXACT_PAIRS)
    if may_repeat and _are_exact(pairs, fewest):
        return await _report(pairs, objective, metric, "exact", warnings)
    return await _report(
        pairs, objective, metric, "back_to_back", warnings + _load_warnings(sampling)
    )


async def _try_together(
    checking: MeasurePair, together: MeasurePair, sampling: Sampling, plain: list[Pair]
) -> Comparison | str:
    """Return why CPU times would mislead, if the `plain` pairs that it adds show that."""
    busy, most = [0.0, 0.0], min(sampling.pairs or MAX_PAIRS, _MOST_CHECKING_PAIRS)
    while len(plain) < (min(most, CHECKING_PAIRS) if wait_alike(*busy) else most):
        runs = await sampling.take(checking)
        busy = [max(before, busy_share([run])) for before, run in zip(busy, runs, strict=True)]
        plain.append(Pair.of(*runs))
        if any(run.score != run.wall_s for run in runs):
            return "Their scores are not their running times"
        if not sampling.pairs and sampling.spent_s > sampling.budget_s:
            return "There was no time to run them together"
    if not wait_alike(*busy):
        return f"A used its CPU {busy[0]:.0%} of the time and B {busy[1]:.0%}"
    pairs: list[Pair] = []
    await sampling.collect(together, TIME, pairs)
    if await run_sync(contradict, plain, pairs):
        return "Their wall times contradict their CPU times"
    return await _report(pairs, TIME, "CPU seconds", "together", [])


async def _report(
    pairs: list[Pair], objective: Objective, metric: str, method: Method, warnings: list[str]
) -> Comparison:
    a, b = [each.a for each in pairs], [each.b for each in pairs]
    evidence = Evidence(pairs, objective)
    outcome, _, interval = (
        evidence.exactly() if method == "exact" else await run_sync(evidence.estimate)
    )
    ratio = Ratio(mean=interval.mean, low=interval.low, high=interval.high) if interval else None
    if len(pairs) == 1 and a[0]:
        ratio = Ratio(mean=finite(b[0] / a[0]), low=None, high=None)
    return Comparison(
        verdict=outcome,
        ratio=ratio,
        pairs=len(pairs),
        method=method,
        a=SideScores(median=median(a), scores=a),
        b=SideScores(median=median(b), scores=b),
        metric=metric,
        higher_is_better=objective.higher_is_better,
        warnings=warnings,
    )


def _are_exact(pairs: list[Pair], fewest: int = _EXACT_PAIRS) -> bool:
    return len(pairs) >= fewest and len({pair[:3] for pair in pairs}) == 1


def _load_warnings(sampling: Sampling) -> list[str]:
    disturbed = count(sampling.disturbed, "pair")
    warning = f"Other processes kept using the core in {disturbed}, which widens the interval."
    return [warning] if sampling.disturbed else []
