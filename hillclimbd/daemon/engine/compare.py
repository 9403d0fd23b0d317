"""`hillclimb compare`: measures pairs until the result is certain or the budget is spent."""

import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from anyio.to_thread import run_sync

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.objective import Objective, finite
from hillclimb_client.protocol.replies import Comparison, Ratio, SideScores
from hillclimb_client.protocol.wording import count
from hillclimbd.daemon.engine import pairing, scratch_run
from hillclimbd.daemon.engine.evaluator import LocalEvaluator
from hillclimbd.daemon.search.pairs import Evidence, Pair
from hillclimbd.daemon.services import StepSender, with_retries
from hillclimbd.model.comparison import MAX_PAIRS, Method, TimeCommand
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.search.statistics import median
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Load
from hillclimbd.rpc.link import Emit

_TIME = Objective(higher_is_better=False)
_EXACT_PAIRS = 3
# Judging takes time in proportion to the pairs, so many are judged only as they grow by this much.
_GROWTH_BETWEEN_LOOKS = 1.04
_PROGRESS_PAUSE_S = 0.5
# Back-to-back pairs that check whether CPU time is a fair measure: at first, and at most.
_CHECKING_PAIRS, _MOST_CHECKING_PAIRS = 3, 6
_LEAST_BUSY, _LARGEST_BUSY_GAP = 0.9, 0.02

# Each returns the runs of A and B, and how long they waited for their lease.
MeasurePair = Callable[[], Awaitable[tuple[Sequence[Measurement], float]]]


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
        pairs, warnings = list[Pair](), list[str]()
        if together:
            found = await self._try_together(sampling, pairs)
            if not isinstance(found, str):
                return found
            warnings.append(f"{found}, so they were timed back to back, by the wall clock.")
        await sampling.collect(self._back_to_back, _TIME, pairs)
        warnings += _load_warnings(sampling)
        return await _report(pairs, _TIME, "seconds", "back_to_back", warnings)

    async def _try_together(self, sampling: Sampling, plain: list[Pair]) -> Comparison | str:
        """Return why CPU times would mislead, if the `plain` pairs that it adds show that."""
        # Noise only ever adds to a wall time, so the busiest run of each side is the truest.
        busy, most = [0.0, 0.0], min(sampling.pairs or MAX_PAIRS, _MOST_CHECKING_PAIRS)
        while len(plain) < (min(most, _CHECKING_PAIRS) if _wait_alike(*busy) else most):
            runs = await sampling.take(partial(self._pair, together=False, sampled=True))
            busy = [max(before, _busy_share(run)) for before, run in zip(busy, runs, strict=True)]
            plain.append(Pair.of(*runs))
            if not sampling.pairs and sampling.spent_s > sampling.budget_s:
                return "There was no time to run them together"
        if not _wait_alike(*busy):
            return f"A used its CPU {busy[0]:.0%} of the time and B {busy[1]:.0%}"
        pairs: list[Pair] = []
        await sampling.collect(self._together, _TIME, pairs)
        found = await _report(pairs, _TIME, "CPU seconds", "together", [])
        wall, cpu = Evidence(plain, _TIME).estimate().ratio, found["ratio"]
        if wall and cpu and (wall.high < (cpu["low"] or 0) or wall.low > (cpu["high"] or math.inf)):
            return "Their wall times contradict their CPU times"
        return found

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


async def compare_solutions(sender: StepSender, load: Load, sampling: Sampling) -> Comparison:
    """The two solutions are the seeds of `load`."""
    plan = await sender.send(load)
    async with scratch_run.open_scratch_run(sender, load, plan, sampling.emit) as scratch:
        measurer, problem, seeds = scratch.measurer, plan.problem, itertools.count()
        for side, subject in zip("AB", scratch.subjects, strict=True):
            if problem.unit_tests and (tests := await measurer.tests(subject)).error:
                raise scratch_run.failure_of(tests, f"Solution {side} has no score: {tests.error}")

        async def measure() -> tuple[Sequence[Measurement], float]:
            made: list[ReplicateEnded] = []
            await measurer.pair(
                scratch.subjects, next(seeds), None, lambda *runs: made.extend(runs)
            )
            for side, run in zip("AB", made[-2:], strict=True):
                if run.error:
                    raise scratch_run.failure_of(run, f"Solution {side} has no score: {run.error}")
            return made[-2:], sum(run.queued_s for run in made)

        pairs: list[Pair] = []
        await sampling.collect(measure, problem.objective, pairs, may_repeat=True)
    exact = _are_exact(pairs, min(max(sampling.pairs or _EXACT_PAIRS, 2), _EXACT_PAIRS))
    warnings = scratch.warnings + ([] if exact else _load_warnings(sampling))
    method: Method = "exact" if exact else "back_to_back"
    return await _report(pairs, problem.objective, problem.metric, method, warnings)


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


def _busy_share(run: Measurement) -> float:
    """Under load, a process that is ready to run counts as busy."""
    ready = run.cpu_demand if "disturbed" in run.flags else 0.0
    return min(max(run.cpu_s / run.wall_s, ready), 1.0)


def _wait_alike(a_busy: float, b_busy: float) -> bool:
    return min(a_busy, b_busy) >= _LEAST_BUSY and abs(a_busy - b_busy) <= _LARGEST_BUSY_GAP


def _load_warnings(sampling: Sampling) -> list[str]:
    disturbed = count(sampling.disturbed, "pair")
    warning = f"Other processes kept using the core in {disturbed}, which widens the interval."
    return [warning] if sampling.disturbed else []
