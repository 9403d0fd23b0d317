"""Running a trial's replicates, unit tests and holdout on leased cores, here or on a cluster."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import anyio
from anyio.lowlevel import cancel_shielded_checkpoint

from hillclimbd.engine.clocks import WaitClock
from hillclimbd.engine.cluster import Cluster
from hillclimbd.engine.seats import Seat
from hillclimbd.engine.services import Services, with_retries
from hillclimbd.model.events import ReplicateEnded, Split, TestsEnded
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.params import Values
from hillclimbd.model.run import Site
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Assignment, Replicate
from hillclimbd.scheduler.fair_queue import Owner
from hillclimbd.scheduler.service import Ticket

_DISTURBED_RETRIES = 2
_PURPOSES = {"validation": "verifier, seed {}", "confirm": "confirmation, seed {}"}


@dataclass(frozen=True)
class Measurer:
    services: Services
    uid: int
    owner: Owner
    site: Site
    waits: WaitClock
    candidate: str
    trial: int
    values: Values | None
    cluster: Cluster | None

    async def replicates(
        self,
        split: Split,
        seeds: Sequence[int],
        seeded: bool,
        on_end: Callable[[ReplicateEnded], None],
        enough: Callable[[], bool] = lambda: False,
    ) -> None:
        """Run up to P at once. One failure cancels the rest, and so does `enough`."""
        remaining = iter(seeds)

        async def take_seeds() -> None:
            for seed in remaining:
                replicate = await self._replicate(split, seed, seeded, on_end)
                if tasks.cancel_scope.cancel_called:
                    return
                on_end(replicate)
                if replicate.score is None or enough():
                    tasks.cancel_scope.cancel()
                    return

        # More requests than could ever be granted together would only lengthen the queue.
        cores = len(self.services.scheduler.allocator.ledger.cores)
        cores += self.cluster.roster.capacity if self.cluster else 0
        at_once = self.site.settings.concurrency.replicates_at_once(len(seeds))
        async with anyio.create_task_group() as tasks:
            for _ in range(min(at_once, 2 * cores)):
                tasks.start_soon(take_seeds)

    async def tests(self) -> TestsEnded:
        return TestsEnded(**await with_retries(partial(self._measure, "tests", 0, False)))

    async def holdout(self, on_end: Callable[[ReplicateEnded], None]) -> None:
        on_end(await self._replicate("holdout", 0, False, on_end))

    async def _replicate(
        self, split: Split, seed: int, seeded: bool, on_discard: Callable[[ReplicateEnded], None]
    ) -> ReplicateEnded:
        retries = _DISTURBED_RETRIES if self.site.problem.on_disturbance == "retry" else 0
        while True:
            measured = await with_retries(partial(self._measure, split, seed, seeded))
            replicate = ReplicateEnded(**measured, split=split, seed=seed)
            if not retries or "disturbed" not in replicate.flags:
                return replicate
            on_discard(replicate.model_copy(update={"discarded": True}))
            retries -= 1

    async def _measure(
        self, split: Split | Literal["tests"], seed: int, seeded: bool
    ) -> dict[str, Any]:
        """Return the fields that the events of all splits share."""
        needs = self.site.needs(timed=split != "tests")
        subject = self.candidate + (f" trial {self.trial}" if self.trial else "")
        purpose = f"{subject} {_PURPOSES.get(split, split).format(seed)}"
        about: dict[str, Any] = {
            "search": self.owner.search,
            "candidate": self.candidate,
            "trial": self.trial,
        }
        task = Assignment(
            **about, site=self.site, split=split, seed=seed, seeded=seeded, values=self.values
        )
        await self.services.load.survey(needs.cores)
        asked_at, measured = time.monotonic(), None
        while measured is None:
            with ExitStack() as held:
                with self.waits.one("waiting"):
                    place = await self._find_place(held, needs, purpose)
                queued_s = time.monotonic() - asked_at
                with self.waits.one("working"):
                    measured = await self._run(task, place, needs)
        # The cores' next holder sends its step before our commits take up the event loop.
        await cancel_shielded_checkpoint()
        return vars(measured) | about | {"queued_s": queued_s}

    async def _find_place(self, held: ExitStack, needs: Needs, purpose: str) -> Ticket | Seat:
        if self.cluster:
            return await self.cluster.find_place(held, self.owner, needs, purpose)
        lease = held.enter_context(self.services.scheduler.lease(self.owner, needs, purpose))
        await lease.granted()
        return lease

    async def _run(
        self, task: Assignment, place: Ticket | Seat, needs: Needs
    ) -> Measurement | None:
        if isinstance(place, Seat):
            assert self.cluster
            return await self.cluster.visit(task, place, needs)
        on = await place.granted()
        measured = await self.services.runners.call(self.uid, Replicate(**task.essentials(), on=on))
        self.services.load.learn(on.cores, measured)
        return measured
