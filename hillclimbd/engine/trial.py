"""Running a trial's replicates, unit tests and holdout on leased cores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import anyio

from hillclimbd.engine.clocks import WaitClock
from hillclimbd.engine.services import Services, with_retries
from hillclimbd.model.events import ReplicateEnded, Split, TestsEnded
from hillclimbd.model.params import Values
from hillclimbd.model.run import Site
from hillclimbd.model.steps import Replicate
from hillclimbd.scheduler.fair_queue import Owner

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
        await self.services.load.survey(needs.cores)
        with self.services.scheduler.lease(self.owner, needs, purpose) as lease:
            with self.waits.one("waiting"):
                cores = await lease.granted()
            step = Replicate(
                **about,
                site=self.site,
                split=split,
                seed=seed,
                seeded=seeded,
                values=self.values,
                on=cores,
            )
            with self.waits.one("working"):
                measured = await self.services.runners.call(self.uid, step)
            self.services.load.learn(cores.cores, measured)
        return dict(measured) | about | {"queued_s": lease.queued_s}
