"""Turns an evaluator's runs into journal events, and repeats those that outside load disturbed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import anyio

from hillclimb_client.protocol.durations import format_duration
from hillclimbd.daemon.engine.evaluator import Evaluator
from hillclimbd.daemon.engine.pairing import until_undisturbed
from hillclimbd.daemon.services import with_retries
from hillclimbd.model.events import PairSplit, Purpose, ReplicateEnded, Split, TestsEnded
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.steps import Assignment, Task

_LABELS = {"validation": "verifier, seed {}", "screen": "fresh score", "metrics": "fresh metrics"}
_MOST_PAIRS_AT_ONCE = 10
# After a timeout under load, the limit grows by the load's share and this much more, up to a cap.
_LIMIT_MARGIN, _MAX_LIMIT_FACTOR = 1.5, 10.0

Record = Callable[..., None]
Ended = TypeVar("Ended", ReplicateEnded, TestsEnded)


class Subject(NamedTuple):
    candidate: str
    trial: Trial
    try_number: int = 0


@dataclass(frozen=True)
class Measurer:
    """Measures trials. `record` gets each run as it ends, and both runs of a pair at once."""

    evaluator: Evaluator
    context: RunContext
    search: str

    async def replicates(
        self,
        subject: Subject,
        seeds: Sequence[int],
        seeded: bool,
        record: Record,
        enough: Callable[[], bool] = lambda: False,
    ) -> None:
        """Run them side by side. One failure cancels the rest, and so does `enough`."""
        remaining = iter(seeds)

        async def take_seeds() -> None:
            for seed in remaining:
                [replicate] = await self._replicates([subject], "validation", seed, seeded, record)
                if tasks.cancel_scope.cancel_called:
                    return
                record(replicate)
                if replicate.score is None or enough():
                    tasks.cancel_scope.cancel()
                    return

        # More requests than could ever be granted together would only lengthen the queue.
        at_once = self.context.settings.concurrency.replicates_at_once(len(seeds))
        async with anyio.create_task_group() as tasks:
            for _ in range(min(at_once, 2 * self.evaluator.capacity(cores=1))):
                tasks.start_soon(take_seeds)

    async def pair(
        self,
        subjects: Sequence[Subject],
        seed: int,
        purpose: Purpose | None,
        record: Record,
        split: PairSplit = "confirm",
        together: bool = False,
    ) -> None:
        """Run each subject once, on one lease. There may be only one."""
        runs = await self._replicates(subjects, split, seed, True, record, purpose, together)
        if together and any(each.error for each in runs):  # They may have got in each other's way.
            record(*map(_discarded, runs))
            runs = await self._replicates(subjects, split, seed, True, record, purpose)
        record(*runs)

    async def profile(self, subject: Subject) -> None:
        """Have a repository's profiler run. Its output stays in the candidate's folder."""
        task = self._task(subject, "profile", 0, False)
        await self._measure([task], "profile", TestsEnded, lambda *_: None)

    async def tests(self, subject: Subject) -> TestsEnded:
        task = self._task(subject, "tests", 0, False)
        [ended] = await self._measure([task], "tests", TestsEnded, lambda *_: None)
        return ended

    async def holdout(self, subject: Subject, record: Record) -> None:
        record(*await self._replicates([subject], "holdout", 0, False, record))

    @property
    def pairs_at_once(self) -> int:
        needs = self.context.needs()
        # A repository's trial is built in one folder, which takes one run at a time.
        if needs.alone or needs.gpus or self.context.problem.repository:
            return 1
        fit = min(max(self.evaluator.capacity(needs.cores), 1), _MOST_PAIRS_AT_ONCE)
        return self.context.settings.concurrency.replicates_at_once(fit)

    def _task(
        self, subject: Subject, split: Task, seed: int, seeded: bool, together: bool = False
    ) -> Assignment:
        return Assignment(
            context=self.context,
            search=self.search,
            candidate=subject.candidate,
            trial=subject.trial.number,
            values=subject.trial.values,
            split=split,
            seed=seed,
            seeded=seeded,
            try_number=subject.try_number,
            together=together,
        )

    async def _replicates(
        self,
        subjects: Sequence[Subject],
        split: Split,
        seed: int,
        seeded: bool,
        record: Record,
        purpose: Purpose | None = None,
        together: bool = False,
    ) -> list[ReplicateEnded]:
        return await self._measure(
            [self._task(each, split, seed, seeded, together) for each in subjects],
            "holdout"
            if split == "holdout"
            else _LABELS.get(purpose or split, purpose or split).format(seed),
            partial(ReplicateEnded, split=split, seed=seed, purpose=purpose, together=together),
            lambda *runs: record(*map(_discarded, runs)),
        )

    async def _measure(
        self, tasks: list[Assignment], label: str, ended: Callable[..., Ended], on_void: Record
    ) -> list[Ended]:
        names = (t.candidate + (f" trial {t.trial}" if t.trial else "") for t in reversed(tasks))
        purpose = f"{' against '.join(names)} {label}"
        needs = self.context.needs(timed=tasks[0].split not in ("tests", "profile"))

        async def measure() -> list[Ended]:
            runs, queued_s = await with_retries(
                partial(self.evaluator.measure, tasks, needs, purpose)
            )
            first = min(runs, key=lambda run: run.started_at)
            return [
                ended(
                    **vars(_held_to_its_limit(run, task)),
                    search=task.search,
                    candidate=task.candidate,
                    trial=task.trial,
                    queued_s=queued_s if run is first else 0.0,
                )
                for task, run in zip(tasks, runs, strict=True)
            ]

        def void(runs: list[Ended]) -> None:
            on_void(*runs)
            tasks[:] = map(_with_room_for_load, tasks, runs)

        only_failures = len(tasks) == 1 and self.context.problem.on_disturbance != "retry"
        return await until_undisturbed(measure, void, only_failures)


def _discarded(run: ReplicateEnded) -> ReplicateEnded:
    return run.model_copy(update={"discarded": True})


def _with_room_for_load(task: Assignment, run: Measurement) -> Assignment:
    """Extend the time limit, or lasting load would time out every try of a sound candidate."""
    if run.cause != "timeout":
        return task
    factor = _LIMIT_MARGIN * run.wall_s / max(run.own_s, 1e-3)
    return task.model_copy(update={"time_limit_factor": min(factor, _MAX_LIMIT_FACTOR)})


def _held_to_its_limit(run: Measurement, task: Assignment) -> Measurement:
    """Fail a run whose own time exceeds the limit that was extended for outside load."""
    limit_s = task.own_time_limit_s
    if task.time_limit_factor == 1 or run.error or run.own_s <= limit_s:
        return run
    who = "the solution" if task.context.problem.score else "the verifier"
    who = "the unit tests" if task.split == "tests" else who
    error = f"{who} hit its timeout of {format_duration(limit_s)}"
    return run.model_copy(update={"score": None, "cause": "timeout", "error": error})
