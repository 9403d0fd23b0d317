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
                measured = await with_retries(partial(self._measure, split, seed, seeded))
                if tasks.cancel_scope.cancel_called:
                    return
                on_end(replicate := ReplicateEnded(**measured, split=split, seed=seed))
                if replicate.score is None or enough():
                    tasks.cancel_scope.cancel()
                    return

        async with anyio.create_task_group() as tasks:
            for _ in range(self.site.settings.concurrency.replicates_at_once(len(seeds))):
                tasks.start_soon(take_seeds)

    async def tests(self) -> TestsEnded:
        return TestsEnded(**await with_retries(partial(self._measure, "tests", 0, False)))

    async def holdout(self) -> ReplicateEnded:
        measured = await with_retries(partial(self._measure, "holdout", 0, False))
        return ReplicateEnded(**measured, split="holdout", seed=0)

    async def _measure(
        self, split: Split | Literal["tests"], seed: int, seeded: bool
    ) -> dict[str, Any]:
        """Return the fields that the events of all splits share."""
        width = self.site.settings.concurrency.solution_cpus
        subject = self.candidate + (f" trial {self.trial}" if self.trial else "")
        purpose = f"{subject} {_PURPOSES.get(split, split).format(seed)}"
        about: dict[str, Any] = {
            "search": self.owner.search,
            "candidate": self.candidate,
            "trial": self.trial,
        }
        with self.services.scheduler.lease(self.owner, width, purpose) as lease:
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
        return dict(measured) | about | {"queued_s": lease.queued_s}
