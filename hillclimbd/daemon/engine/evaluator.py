"""Running replicates, pairs, unit tests and holdouts on leased cores, here or on a cluster."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import anyio
from anyio.lowlevel import cancel_shielded_checkpoint

from hillclimb_client.protocol.durations import format_duration
from hillclimbd.daemon.cluster.connection import ClusterConnection
from hillclimbd.daemon.cluster.queue import ClusterRequest
from hillclimbd.daemon.engine.clocks import WaitClock
from hillclimbd.daemon.engine.pairing import in_random_order, until_undisturbed
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.service import Ticket
from hillclimbd.daemon.services import Services, with_retries
from hillclimbd.model.events import Purpose, ReplicateEnded, Split, TestsEnded
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Assignment, Replicate

_LABELS = {"validation": "verifier, seed {}", "screen": "fresh score"}
_MOST_PAIRS_AT_ONCE = 10
# After a timeout under load, the limit grows by the load's share and this much more, up to a cap.
_LIMIT_MARGIN, _MAX_LIMIT_FACTOR = 1.5, 10.0

Record = Callable[..., None]
Ended = TypeVar("Ended", ReplicateEnded, TestsEnded)


class Subject(NamedTuple):
    candidate: str
    trial: Trial


@dataclass(frozen=True)
class Measurer:
    """Where a method takes `record`, that gets each run as it ends, and those of a pair at once."""

    services: Services
    uid: int
    owner: Owner
    context: RunContext
    waits: WaitClock
    cluster: ClusterConnection | None

    async def replicates(
        self,
        subject: Subject,
        seeds: Sequence[int],
        seeded: bool,
        record: Record,
        enough: Callable[[], bool] = lambda: False,
    ) -> None:
        """Run up to P at once. One failure cancels the rest, and so does `enough`."""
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
            for _ in range(min(at_once, 2 * self._capacity(cores=1))):
                tasks.start_soon(take_seeds)

    async def pair(
        self, subjects: Sequence[Subject], seed: int, purpose: Purpose | None, record: Record
    ) -> None:
        """Run each subject once, on one lease. There may be only one."""
        record(*await self._replicates(subjects, "confirm", seed, True, record, purpose))

    async def tests(self, subject: Subject) -> TestsEnded:
        task = self._task(subject, "tests", 0, False)
        [ended] = await self._measure([task], "tests", TestsEnded, lambda *_: None)
        return ended

    async def holdout(self, subject: Subject, record: Record) -> None:
        record(*await self._replicates([subject], "holdout", 0, False, record))

    @property
    def pairs_at_once(self) -> int:
        needs = self.context.needs()
        if needs.alone or needs.gpus:
            return 1
        fit = min(max(self._capacity(needs.cores), 1), _MOST_PAIRS_AT_ONCE)
        return self.context.settings.concurrency.replicates_at_once(fit)

    def _capacity(self, cores: int) -> int:
        here = len(self.services.scheduler.allocator.ledger.cores) // cores
        return here + (self.cluster.pool.capacity if self.cluster else 0)

    def _task(
        self, subject: Subject, split: Split | Literal["tests"], seed: int, seeded: bool
    ) -> Assignment:
        return Assignment(
            context=self.context,
            search=self.owner.search,
            candidate=subject.candidate,
            trial=subject.trial.number,
            values=subject.trial.values,
            split=split,
            seed=seed,
            seeded=seeded,
        )

    async def _replicates(
        self,
        subjects: Sequence[Subject],
        split: Split,
        seed: int,
        seeded: bool,
        record: Record,
        purpose: Purpose | None = None,
    ) -> list[ReplicateEnded]:
        return await self._measure(
            [self._task(each, split, seed, seeded) for each in subjects],
            _LABELS.get(purpose or split, purpose or split).format(seed),
            partial(ReplicateEnded, split=split, seed=seed, purpose=purpose),
            lambda *runs: record(*(each.model_copy(update={"discarded": True}) for each in runs)),
        )

    async def _measure(
        self, tasks: list[Assignment], label: str, ended: Callable[..., Ended], on_void: Record
    ) -> list[Ended]:
        names = (t.candidate + (f" trial {t.trial}" if t.trial else "") for t in reversed(tasks))
        purpose = f"{' against '.join(names)} {label}"

        async def measure() -> list[Ended]:
            runs, queued_s = await with_retries(partial(self._on_one_lease, tasks, purpose))
            return [
                ended(
                    **vars(_held_to_its_limit(run, task)),
                    search=task.search,
                    candidate=task.candidate,
                    trial=task.trial,
                    queued_s=queued_s if run is min(runs, key=_start) else 0.0,
                )
                for task, run in zip(tasks, runs, strict=True)
            ]

        def void(runs: list[Ended]) -> None:
            on_void(*runs)
            tasks[:] = map(_with_room_for_load, tasks, runs)

        only_failures = len(tasks) == 1 and self.context.problem.on_disturbance != "retry"
        return await until_undisturbed(measure, void, only_failures)

    async def _on_one_lease(
        self, tasks: list[Assignment], purpose: str
    ) -> tuple[list[Measurement], float]:
        """Also return how long they waited for it."""
        needs = self.context.needs(timed=tasks[0].split != "tests")
        await self.services.load.measure(needs.cores)
        asked_at, runs = time.monotonic(), list[Measurement]()
        while len(runs) < len(tasks):
            with ExitStack() as held:
                with self.waits.one("waiting"):
                    place = await self._find_place(held, needs, purpose)
                queued_s = time.monotonic() - asked_at
                with self.waits.one("working"):
                    sides = [partial(self._run, task, place, needs) for task in tasks]
                    runs = list(filter(None, await in_random_order(sides)))
        # The cores' next holder sends its step before our commits take up the event loop.
        await cancel_shielded_checkpoint()
        return runs, queued_s

    async def _find_place(
        self, held: ExitStack, needs: Needs, purpose: str
    ) -> Ticket | ClusterRequest:
        if self.cluster:
            return await self.cluster.find_place(held, self.owner, needs, purpose)
        lease = held.enter_context(self.services.scheduler.lease(self.owner, needs, purpose))
        await lease.granted()
        return lease

    async def _run(
        self, task: Assignment, place: Ticket | ClusterRequest, needs: Needs
    ) -> Measurement | None:
        """None means that a cluster had no room after all."""
        if isinstance(place, ClusterRequest):
            assert self.cluster
            return await self.cluster.run_remotely(task, place, needs)
        on = await place.granted()
        measured = await self.services.runners.call(self.uid, Replicate(**task.essentials(), on=on))
        self.services.load.learn(on.cores, measured)
        return measured


def _start(run: Measurement) -> float:
    return run.started_at


def _with_room_for_load(task: Assignment, run: Measurement) -> Assignment:
    """Or a load that lasts would time out every try, and the candidate would be blamed."""
    if run.cause != "timeout":
        return task
    factor = _LIMIT_MARGIN * run.wall_s / max(run.own_s, 1e-3)
    return task.model_copy(update={"time_limit_factor": min(factor, _MAX_LIMIT_FACTOR)})


def _held_to_its_limit(run: Measurement, task: Assignment) -> Measurement:
    """The room that it was given for other processes is not for its own use."""
    limit_s = task.own_time_limit_s
    if task.time_limit_factor == 1 or run.error or run.own_s <= limit_s:
        return run
    who = "the solution" if task.context.problem.score else "the verifier"
    who = "the unit tests" if task.split == "tests" else who
    error = f"{who} hit its timeout of {format_duration(limit_s)}"
    return run.model_copy(update={"score": None, "cause": "timeout", "error": error})
