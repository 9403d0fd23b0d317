"""A run's use of a Dask cluster: staying connected, and choosing between it and local cores."""

import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio

from hillclimb_client.errors import FailedPrecondition, HillclimbError
from hillclimbd.engine.cluster_check import leased_here, why_no_room
from hillclimbd.engine.seats import Seat, Seats
from hillclimbd.engine.services import Services
from hillclimbd.model.cluster import JoinCluster, Place, RemoteReplicate, Survey, Terms
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.run import Site
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Assignment, Pinned
from hillclimbd.scheduler.fair_queue import Owner
from hillclimbd.scheduler.roster import Roster
from hillclimbd.scheduler.service import Ticket
from hillclimbd.tasks import Signal

_RECONNECT_S = 2.0
# Nothing tells us when other people's replicates leave a worker's cores.
_BUSY_PAUSE_S = (0.1, 0.5)
_NOBODY = Roster([], 0)


class Cluster:
    def __init__(
        self,
        services: Services,
        uid: int,
        owner: Owner,
        site: Site,
        notice: Callable[[str], None],
        cpu_model: str | None = None,
    ) -> None:
        """`cpu_model` is that of the run's scores so far."""
        self.roster = _NOBODY
        self._services = services
        self._uid = uid
        self._user = owner.user
        self._site = site
        self._settings = site.settings.cluster
        self._notice = notice
        self._cpu_model = cpu_model if self._settings.one_cpu_model else None
        self._survey: Survey | None = None
        self._changed = Signal()
        # Why there is no room at all, and whether that has outlasted the run's patience.
        self._fault: str | None = None
        self._given_up = False
        self._key = owner.user, self._settings.address or ""

    @asynccontextmanager
    async def joined(self) -> AsyncIterator["Cluster"]:
        clusters = self._services.clusters
        self._seats = clusters.setdefault(self._key, Seats(self._services.scheduler.announce))
        self._seats.members.append(self)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._stay_connected)
                tasks.start_soon(self._keep_patience)
                yield self
                tasks.cancel_scope.cancel()
        finally:
            self._seats.members.remove(self)
            if not self._seats.members:
                del clusters[self._key]
            self._seats.announce(None)

    async def reached(self) -> None:
        """Return when the first try to connect has ended, either way."""
        await self._changed.wait(seen=0)

    async def find_place(
        self, held: ExitStack, owner: Owner, needs: Needs, purpose: str
    ) -> Ticket | Seat:
        """Wait for local cores or a seat, whichever comes first. `held` gives it back."""
        scheduler = self._services.scheduler
        with ExitStack() as here, ExitStack() as there:
            lease = None
            if self._may_run_here(needs):
                lease = here.enter_context(scheduler.lease(owner, needs, purpose))
            elif self._given_up:
                raise FailedPrecondition(self._fault)
            answered = lease.answered if lease else anyio.Event()
            seat = there.enter_context(self._seats.queue(Seat(self, owner, purpose, answered)))
            await answered.wait()
            if lease and not seat.share:
                held.push(here.pop_all())
                return lease
            if not seat.share:
                raise FailedPrecondition(self._fault)
            held.push(there.pop_all())
        return seat

    async def visit(self, task: Assignment, seat: Seat, needs: Needs) -> Measurement | None:
        """None means that there was no room after all."""
        scheduler, survey, roster = self._services.scheduler, self._survey, self.roster
        if not (survey and roster.workers):
            return None

        def started(place: Any) -> None:
            seat.place, seat.since = Place.model_validate(place), time.time()
            self._seats.announce(seat.owner)

        with ExitStack() as held:
            lent: Pinned | None = None
            if roster.borrows:
                lease = held.enter_context(scheduler.lease(seat.owner, needs, seat.purpose))
                lent = await lease.granted()
            policy = scheduler.allocator.settings.cores
            terms = Terms(
                needs=needs,
                smt=policy.smt,
                pin=policy.pinning,
                machine=survey.machine,
                shunned=sorted(leased_here(scheduler)),
                lent=lent,
            )
            # The second run of a pair goes to the host of the first.
            machine = seat.place.machine if seat.place else None
            workers = [each.address for each in roster.workers if machine in (None, each.machine)]
            step = RemoteReplicate(**task.essentials(), workers=workers, terms=terms)
            visited = await self._services.runners.call(self._uid, step, started)
        if visited.measurement is None:
            await anyio.sleep(random.uniform(*_BUSY_PAUSE_S))
        return visited.measurement

    def _may_run_here(self, needs: Needs) -> bool:
        if self._settings.use == "only" or self._services.scheduler.refusal(self._user, needs):
            return False
        return self._cpu_model in (None, self._services.cpu_model)

    async def _stay_connected(self) -> None:
        while True:
            smt = self._services.scheduler.allocator.settings.cores.smt
            try:
                step = JoinCluster(site=self._site, smt=smt)
                await self._services.runners.call(self._uid, step, self._take_survey)
            except HillclimbError as fault:
                self._change(None, _NOBODY, str(fault))
            await anyio.sleep(_RECONNECT_S)

    def _take_survey(self, item: Any) -> None:
        survey, needs = Survey.model_validate(item), self._site.needs()
        scheduler = self._services.scheduler
        may_borrow = self._settings.use == "only" and not scheduler.refusal(self._user, needs)
        roster = partial(Roster.of, survey, needs, leased_here(scheduler), may_borrow)
        if self._settings.one_cpu_model and not self._cpu_model:
            here = self._may_run_here(needs)
            self._cpu_model = self._services.cpu_model if here else roster().commonest_cpu_model()
        for fault in survey.faults:
            self._notice(f"{fault} It is not used.")
        found = roster(self._cpu_model)
        fault_of_all = why_no_room(self._settings, survey, needs, self._cpu_model)
        self._change(survey, found, None if found.capacity else fault_of_all)

    def _change(self, survey: Survey | None, roster: Roster, fault: str | None) -> None:
        needs = self._site.needs()
        if self._settings.one_cpu_model and not self._cpu_model and self._may_run_here(needs):
            self._cpu_model = self._services.cpu_model
        if fault and not self._fault and self._may_run_here(needs):
            self._notice(f"Replicates fell back to local cores. {fault}")
        self._survey, self.roster, self._fault = survey, roster, fault
        self._given_up &= bool(fault)
        self._seats.dispatch()
        self._seats.announce(None)
        self._changed.fire()

    async def _keep_patience(self) -> None:
        """Workers come and go, so those who can run nowhere else wait a while for the next."""
        while True:
            while self._given_up or not self._fault:
                await self._changed.wait()
            with anyio.move_on_after(self._settings.patience_s):
                while self._fault:
                    await self._changed.wait()
                continue
            self._given_up = True
            for seat in self._seats.seats:
                if seat.member is self and not self._may_run_here(self._site.needs()):
                    seat.answered.set()
