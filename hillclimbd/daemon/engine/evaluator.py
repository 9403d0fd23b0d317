"""The `Evaluator` protocol, which runs a trial or a pair on one lease: locally or on a cluster."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from anyio.lowlevel import cancel_shielded_checkpoint

from hillclimbd.daemon.cluster.connection import ClusterConnection
from hillclimbd.daemon.engine.build_folders import BuildFolders, key_of
from hillclimbd.daemon.engine.clocks import RunClock, WaitClock
from hillclimbd.daemon.engine.pairing import in_random_order
from hillclimbd.daemon.scheduler.service import Ticket
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.repository_steps import Build
from hillclimbd.model.rpc_calls import Call
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Assignment, Replicate

# Makes a step when it is called with `on`, the cores of its lease.
StepOn = Callable[..., Call[Measurement]]


class Measured(NamedTuple):
    runs: list[Measurement]
    queued_s: float


class Evaluator(Protocol):
    def capacity(self, cores: int) -> int:
        """Return how many leases of this width could run at once."""

    async def measure(self, tasks: Sequence[Assignment], needs: Needs, purpose: str) -> Measured:
        """Run each task once, on one lease and in random order. `purpose` is shown in `status`."""


@dataclass(frozen=True)
class LocalEvaluator:
    """Measures on this machine's cores, through the user's runner."""

    sender: StepSender
    waits: WaitClock = field(default_factory=lambda: WaitClock(0, RunClock(0)))
    # An agent's try may borrow the floor, so that it cannot wait for its own slot.
    for_agent: bool = False
    build_folders: BuildFolders = field(default_factory=BuildFolders)

    def capacity(self, cores: int) -> int:
        return len(self.sender.services.scheduler.allocator.ledger.cores) // cores

    async def measure(self, tasks: Sequence[Assignment], needs: Needs, purpose: str) -> Measured:
        if not tasks[0].context.problem.repository:
            return await self.measure_steps(_replicates(tasks), needs, purpose)
        keys = [key_of(task.search, task.candidate, task.trial) for task in tasks]
        async with self.build_folders.using(keys, queue=not self.for_agent) as numbers:
            tasks = [
                t.model_copy(update={"build_folder": n})
                for t, n in zip(tasks, numbers, strict=True)
            ]
            builds = [partial(Build, **task.essentials()) for task in tasks if tasks[1:]]
            return await self.measure_steps(
                _replicates(tasks), needs, purpose, tasks[0].together, builds
            )

    async def measure_steps(
        self,
        steps: Sequence[StepOn],
        needs: Needs,
        purpose: str,
        together: bool = False,
        builds: Sequence[Callable[..., Build]] = (),
    ) -> Measured:
        services = self.sender.services
        await services.load.measure(needs.cores)
        with services.scheduler.lease(self.sender.owner, needs, purpose, self.for_agent) as lease:
            runs = await self.run_on(lease, steps, together, builds)
        # The cores' next holder sends its step before our commits take up the event loop.
        await cancel_shielded_checkpoint()
        return Measured(runs, lease.queued_s)

    async def run_on(
        self,
        lease: Ticket,
        steps: Sequence[StepOn],
        together: bool = False,
        builds: Sequence[Callable[..., Build]] = (),
    ) -> list[Measurement]:
        with self.waits.one("waiting"):
            on = await lease.granted()
        with self.waits.one("working"):
            for build in builds:
                await self.sender.send(build(on=on))
            sides = [partial(self.sender.send, step(on=on)) for step in steps]
            runs = await in_random_order(sides, together)
        if lease.request.borrowed:
            return [run.as_disturbed() for run in runs]
        for run in () if together else runs:
            self.sender.services.load.learn(on.cores, run)
        return runs


@dataclass(frozen=True)
class ClusterEvaluator:
    """Measures on a cluster's workers, or on local cores if those are free first."""

    local: LocalEvaluator
    cluster: ClusterConnection

    def capacity(self, cores: int) -> int:
        return self.local.capacity(cores) + self.cluster.pool.capacity

    async def measure(self, tasks: Sequence[Assignment], needs: Needs, purpose: str) -> Measured:
        local, asked_at = self.local, time.monotonic()
        await local.sender.services.load.measure(needs.cores)
        while True:
            with ExitStack() as held:
                with local.waits.one("waiting"):
                    place = await self.cluster.find_place(held, local.sender.owner, needs, purpose)
                queued_s = time.monotonic() - asked_at
                if isinstance(place, Ticket):
                    return Measured(await local.run_on(place, _replicates(tasks)), queued_s)
                with local.waits.one("working"):
                    sides = [partial(self.cluster.run_remotely, t, place, needs) for t in tasks]
                    runs = list(filter(None, await in_random_order(sides)))
            if len(runs) == len(tasks):  # Or else the worker had no room after all.
                return Measured(runs, queued_s)


def evaluator_for(local: LocalEvaluator, cluster: ClusterConnection | None) -> Evaluator:
    return ClusterEvaluator(local, cluster) if cluster else local


def _replicates(tasks: Sequence[Assignment]) -> list[StepOn]:
    return [partial(Replicate, **task.essentials()) for task in tasks]
