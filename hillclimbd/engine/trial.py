"""Running a trial's replicates on leased cores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import anyio

from hillclimbd.engine.clocks import WaitClock
from hillclimbd.engine.services import Services, with_retries
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.run import Site
from hillclimbd.model.steps import Replicate
from hillclimbd.scheduler.fair_queue import Owner


@dataclass(frozen=True)
class Trial:
    services: Services
    uid: int
    owner: Owner
    site: Site
    candidate: str
    replicates: int
    waits: WaitClock

    async def run(self, seeds: Sequence[int], on_end: Callable[[ReplicateEnded], None]) -> None:
        """Run up to P replicates at once. One failure cancels the rest."""
        remaining = iter(seeds)

        async def take_seeds() -> None:
            for seed in remaining:
                replicate = await with_retries(partial(self._replicate, seed))
                on_end(replicate)
                if replicate.score is None:
                    tasks.cancel_scope.cancel()
                    return

        async with anyio.create_task_group() as tasks:
            for _ in range(self.site.settings.concurrency.replicates_at_once(len(seeds))):
                tasks.start_soon(take_seeds)

    async def _replicate(self, seed: int) -> ReplicateEnded:
        search, width = self.owner.search, self.site.settings.concurrency.solution_cpus
        purpose = f"{self.candidate} verifier, seed {seed}"
        with self.services.scheduler.lease(self.owner, width, purpose) as lease:
            with self.waits.one("waiting"):
                cores = await lease.granted()
            step = Replicate(
                site=self.site,
                search=search,
                candidate=self.candidate,
                trial=0,
                seed=seed,
                seeded=self.replicates > 1,
                on=cores,
            )
            with self.waits.one("working"):
                measured = await self.services.runners.call(self.uid, step)
        return ReplicateEnded(
            **dict(measured),
            search=search,
            candidate=self.candidate,
            seed=seed,
            queued_s=lease.queued_s,
        )
