"""A run's connection to a Dask cluster, and the choice between its workers and local cores."""

import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import Any

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimbd.daemon.cluster.check import leased_here, why_no_room
from hillclimbd.daemon.cluster.queue import ClusterQueue, ClusterRequest
from hillclimbd.daemon.cluster.worker_pool import WorkerPool
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.service import Ticket
from hillclimbd.daemon.services import StepSender
from hillclimbd.model import cluster
from hillclimbd.model.cluster import ClusterState, JoinCluster
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.run import RunContext
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Assignment, Pinned
from hillclimbd.system.tasks import Signal

_RECONNECT_S = 2.0
# Nothing tells us when other people's replicates leave a worker's cores.
_BUSY_PAUSE_S = (0.1, 0.5)
_NO_WORKERS = WorkerPool([], 0)

# Tells the user something.
Notice = Callable[[str], None]


class ClusterConnection:
    def __init__(
        self, sender: StepSender, context: RunContext, notice: Notice, cpu_model: str | None
    ) -> None:
        self.pool = _NO_WORKERS
        self._sender = sender
        self._services = sender.services
        self._user = sender.user.name
        self._context = context
        self._settings = context.settings.cluster
        self._notice = notice
        self._cpu_model = cpu_model if self._settings.one_cpu_model else None
        self._state: ClusterState | None = None
        self._changed = Signal()
        # Why there is no room at all, and whether that has outlasted the run's patience.
        self._fault: str | None = None
        self._given_up = False

    @asynccontextmanager
    async def joined(self) -> AsyncIterator["ClusterConnection"]:
        clusters, key = self._services.clusters, (self._user, self._settings.address or "")
        self._queue = clusters.setdefault(key, ClusterQueue(self._services.scheduler.announce))
        self._queue.members.append(self)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._stay_connected)
                tasks.start_soon(self._give_up_when_overdue)
                yield self
                tasks.cancel_scope.cancel()
        finally:
            self._queue.members.remove(self)
            if not self._queue.members:
                del clusters[key]
            self._queue.announce(None)

    async def reached(self) -> None:
        """Return when the first try to connect has ended, either way."""
        await self._changed.wait(seen=0)

    async def find_place(
        self, held: ExitStack, owner: Owner, needs: Needs, purpose: str
    ) -> Ticket | ClusterRequest:
        """Wait for local cores or a worker, whichever is free first. `held` gives it back."""
        scheduler = self._services.scheduler
        with ExitStack() as here, ExitStack() as there:
            lease = None
            if self._may_run_here(needs):
                lease = here.enter_context(scheduler.lease(owner, needs, purpose))
            elif self._given_up:
                raise FailedPrecondition(self._fault)
            answered = lease.answered if lease else anyio.Event()
            request = there.enter_context(
                self._queue.queue(ClusterRequest(self, owner, purpose, answered))
            )
            await answered.wait()
            if lease and not request.share:
                held.push(here.pop_all())
                return lease
            if not request.share:
                raise FailedPrecondition(self._fault)
            held.push(there.pop_all())
        return request

    async def run_remotely(
        self, task: Assignment, request: ClusterRequest, needs: Needs
    ) -> Measurement | None:
        """None means that there was no room after all."""
        scheduler, state, pool = self._services.scheduler, self._state, self.pool
        if not (state and pool.workers):
            return None

        def started(place: Any) -> None:
            request.place, request.since = cluster.Placement.model_validate(place), time.time()
            self._queue.announce(request.owner)

        with ExitStack() as held:
            daemon_lease: Pinned | None = None
            if pool.borrows:
                lease = held.enter_context(scheduler.lease(request.owner, needs, request.purpose))
                daemon_lease = await lease.granted()
            policy = self._services.settings.cores
            terms = cluster.LeaseTerms(
                needs=needs,
                smt=policy.smt,
                pin=policy.pinning,
                machine=state.machine,
                daemon_cpus=sorted(leased_here(scheduler)),
                daemon_lease=daemon_lease,
            )
            # The second run of a pair goes to the host of the first.
            machine = request.place.machine if request.place else None
            workers = [each.address for each in pool.workers if machine in (None, each.machine)]
            step = cluster.RemoteReplicate(**task.essentials(), workers=workers, terms=terms)
            measurement = await self._sender.send(step, started)
        if measurement is None:
            await anyio.sleep(random.uniform(*_BUSY_PAUSE_S))
        return measurement

    def _fits_here(self, needs: Needs) -> bool:
        return not self._services.scheduler.allocator.why_impossible(self._user, needs)

    def _may_run_here(self, needs: Needs) -> bool:
        same_model = self._cpu_model in (None, self._services.cpu_model)
        return self._settings.use != "only" and same_model and self._fits_here(needs)

    async def _stay_connected(self) -> None:
        while True:
            try:
                step = JoinCluster(context=self._context, smt=self._services.settings.cores.smt)
                await self._sender.send(step, self._take_state)
            except HillclimbError as fault:
                self._choose_cpu_model(_NO_WORKERS)
                self._change(None, _NO_WORKERS, str(fault))
            await anyio.sleep(_RECONNECT_S)

    def _take_state(self, item: Any) -> None:
        state, needs = ClusterState.model_validate(item), self._context.needs()
        leased = leased_here(self._services.scheduler)
        may_borrow = self._settings.use == "only" and self._fits_here(needs)
        pool = partial(WorkerPool.of, state, needs, leased, may_borrow)
        self._choose_cpu_model(pool())
        for fault in state.faults:
            self._notice(f"{fault} It is not used.")
        found = pool(self._cpu_model)
        no_room = why_no_room(self._settings, state, needs, self._cpu_model)
        self._change(state, found, None if found.capacity else no_room)

    def _choose_cpu_model(self, pool: WorkerPool) -> None:
        if self._settings.one_cpu_model and not self._cpu_model:
            here = self._may_run_here(self._context.needs())
            self._cpu_model = self._services.cpu_model if here else pool.commonest_cpu_model()

    def _change(self, state: ClusterState | None, pool: WorkerPool, fault: str | None) -> None:
        if fault and not self._fault and self._may_run_here(self._context.needs()):
            self._notice(f"Replicates fell back to local cores. {fault}")
        self._state, self.pool, self._fault = state, pool, fault
        self._given_up &= bool(fault)
        self._queue.dispatch()
        self._queue.announce(None)
        self._changed.fire()

    async def _give_up_when_overdue(self) -> None:
        """Workers come and go, so those who can run nowhere else wait a while for the next."""
        while True:
            while self._given_up or not self._fault:
                await self._changed.wait()
            with anyio.move_on_after(self._settings.patience_s):
                while self._fault:
                    await self._changed.wait()
                continue
            self._given_up = True
            for request in self._queue.requests:
                if request.member is self and not self._may_run_here(self._context.needs()):
                    request.answered.set()


def join_cluster(
    sender: StepSender, context: RunContext, notice: Notice, cpu_model: str | None = None
) -> AbstractAsyncContextManager[ClusterConnection | None]:
    """Connect to the run's cluster, if it has one. `cpu_model` is that of its scores so far."""
    if not context.settings.cluster.address:
        return nullcontext()
    return ClusterConnection(sender, context, notice, cpu_model).joined()
