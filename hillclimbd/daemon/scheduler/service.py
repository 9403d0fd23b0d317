"""The async front of the allocator: slots and leases as context managers."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.wording import count, size
from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.daemon.scheduler.claims import Claims
from hillclimbd.daemon.scheduler.fair_queue import Owner, Request
from hillclimbd.daemon.scheduler.ledger import pinned_to
from hillclimbd.daemon.scheduler.other_daemons import Reservation
from hillclimbd.daemon.scheduler.topology import Topology, threads_of
from hillclimbd.daemon.scheduler.usage_totals import Totals, UsageTotals
from hillclimbd.model.events import Reason
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Pinned
from hillclimbd.system.tasks import Signal

_ELSEWHERE = " that another daemon holds"


def _held(code: str, what: str, by_other: bool, remark: str = _ELSEWHERE) -> Reason:
    return Reason(f"{code}_elsewhere", what + remark) if by_other else Reason(code, what)


class Ticket:
    """A request as a task sees it: it waits on `granted`, and then holds the grant."""

    def __init__(self, request: Request, purpose: str) -> None:
        self.request = request
        self.purpose = purpose
        self.asked_at = time.monotonic()
        self.answer: Pinned | FailedPrecondition | None = None
        self.answered = anyio.Event()

    def resolve(self, answer: Pinned | FailedPrecondition) -> None:
        self.answer = answer
        self.answered.set()

    async def granted(self) -> Pinned:
        if not self.answer:
            await self.answered.wait()
        await checkpoint_if_cancelled()
        if not isinstance(self.answer, Pinned):
            raise self.answer or AssertionError
        return self.answer

    @property
    def queued_s(self) -> float:
        return (self.request.granted_at or time.monotonic()) - self.asked_at


class Scheduler:
    def __init__(
        self, topology: Topology, settings: MachineSettings, claims: Claims | None = None
    ) -> None:
        self.allocator = Allocator(topology, settings, time.monotonic(), claims)
        self._claims = claims
        self.tickets: dict[Request, Ticket] = {}
        self.totals = UsageTotals(since=time.time())
        # `changed` fires for every change of the ledger, and each watcher for those of one run.
        self.changed = Signal()
        self.watchers: dict[str, Signal] = {}
        self._room_kept = Signal()

    def slot(
        self, owner: Owner, purpose: str, direct: bool = False
    ) -> AbstractContextManager[Ticket]:
        """Queue for one agent call: a process on the floor, or a direct call of a model."""
        return self.queue(Request("generator" if direct else "agent", owner), purpose)

    def chore(self, owner: Owner, purpose: str) -> AbstractContextManager[Ticket]:
        """Queue for heavy work of our own on the floor."""
        return self.queue(Request("chore", owner), purpose)

    def lease(
        self, owner: Owner, needs: Needs, purpose: str, for_agent: bool = False
    ) -> AbstractContextManager[Ticket]:
        """Queue for the sole use of cores, with memory and GPUs."""
        return self.queue(Request("lease", owner, needs, for_agent), purpose)

    @contextmanager
    def expecting(self, owner: Owner, needs: Needs) -> Iterator[None]:
        """Meanwhile the run keeps asking for such leases, so room may be kept for it."""
        leases = self.allocator.queues["lease"]
        leases.expect(owner, needs, time.monotonic())
        try:
            yield
        finally:
            leases.expect(owner, None, time.monotonic())
            self.dispatch()

    async def release_kept_room(self) -> None:
        """Look again when the room that is kept for a run has waited long enough."""
        while True:
            left_s = min(self.allocator.put_off.values(), default=math.inf) - time.monotonic()
            # The event loop's clock is coarse, and may wake us early.
            with anyio.move_on_after(left_s + 0.001) as timer:
                await self._room_kept.wait()
            if timer.cancelled_caught:
                self.dispatch()

    def configure(self, topology: Topology, settings: MachineSettings) -> None:
        now = time.monotonic()
        self.allocator.configure(topology, settings, now)
        if self._claims:
            self._claims.configure(topology, settings.claims)
        for request in self.allocator.queues["lease"].in_order(now):
            if refusal := self._refusal_of(request):
                self.allocator.remove(request, now)
                self.tickets.pop(request).resolve(refusal)
        self.dispatch()
        self.changed.fire()

    def drain(self) -> None:
        """Grant no more slots."""
        self.allocator.admits_agents = False
        for owner in {request.owner for request in self.tickets}:
            self.announce(owner)

    @property
    def draining(self) -> bool:
        return not self.allocator.admits_agents

    @property
    def agent_calls(self) -> int:
        return sum(self.allocator.queues[kind].held for kind in ("agent", "generator"))

    def require_possible(self, user: str, needs: Needs, for_exec: bool = False) -> None:
        """Refuse a caller who asks for a lease that can never be granted."""
        if cause := self.allocator.why_impossible(user, needs, for_exec):
            raise InvalidArgument(cause)

    def usage(self) -> Totals:
        """Return the users' totals, including the time so far of what they hold now."""
        totals = {user: dict(own) for user, own in self.totals.totals.items()}
        reading, now = UsageTotals(self.totals.since, totals), time.monotonic()
        for request in self.tickets:
            reading.held(request, now)
        return totals

    def forget(self, user: str, run: str) -> None:
        self.watchers.pop(run, None)
        for queue in self.allocator.queues.values():
            queue.forget(user, run)

    def announce(self, owner: Owner | None) -> None:
        """Wake the status streams of the machine, and of this owner's run."""
        self.changed.fire()
        if owner and (watcher := self.watchers.get(owner.run)):
            watcher.fire()

    def waiting(self) -> dict[Ticket, tuple[Reason, int]]:
        """Return what each waiting ticket waits for, and its place in that queue from 1."""
        now = time.monotonic()
        return {
            self.tickets[request]: (self._awaited(request), place)
            for queue in self.allocator.queues.values()
            for place, request in enumerate(queue.in_order(now), 1)
        }

    def _awaited(self, request: Request) -> Reason:
        allocator, needs, pool = self.allocator, request.needs, self.allocator.memory_and_gpus
        if self.draining and request.kind in ("agent", "generator"):
            return Reason("draining", "the next daemon, as this one is stopping")
        if request.kind == "lease" and request.owner in {each.owner for each in allocator.put_off}:
            return Reason("room_kept", "room, which is kept for a run with shorter verifiers")
        if request.kind == "generator":
            return Reason("model_slot", "a slot for a model call")
        if request.kind == "agent" and not allocator.slot_is_free(request.owner.user):
            return Reason("agent_slot", "an agent slot")
        has_neighbours = bool(allocator.neighbours)
        shared = has_neighbours and allocator.is_contested(allocator.threads_for(request))
        if needs.alone:
            elsewhere = ", part of which another daemon holds"
            return _held("machine", "the whole machine", shared, elsewhere)
        if needs.gpus and len(allocator.open_gpus(request, pool.free_gpus)) < needs.gpus:
            shared = allocator.is_contested(pool.usable_ids(needs))
            return _held("gpus", count(needs.gpus, "GPU"), shared)
        if needs.memory_bytes > pool.free_bytes:
            return Reason("memory", f"{size(needs.memory_bytes)} of memory")
        if request.kind == "lease":
            cores = "a core" if request.width == 1 else f"{request.width} cores"
            return _held("cores", cores, shared)
        if allocator.floor_is_wanted_elsewhere:
            return Reason("floor_yielded", "the agents' floor, which another daemon gets first")
        shared = None in allocator.reservations
        return _held("floor", "the agents' floor", shared, f", on cores{_ELSEWHERE}")

    def _refusal_of(self, request: Request) -> FailedPrecondition | None:
        cause = self.allocator.why_impossible(request.owner.user, request.needs, request.for_exec)
        return FailedPrecondition(cause) if cause else None

    @contextmanager
    def queue(self, request: Request, purpose: str) -> Iterator[Ticket]:
        """A request that has cores already is a lease of an earlier daemon, and keeps them."""
        ticket = Ticket(request, purpose)
        if request.cores:
            self.allocator.restore(request, ticket.asked_at)
            ticket.resolve(self._pinned(request))
        elif request.kind == "lease" and (refusal := self._refusal_of(request)):
            raise refusal
        else:
            self.allocator.add(request, ticket.asked_at)
        self.tickets[request] = ticket
        try:
            self.dispatch()
            self.announce(request.owner)
            yield ticket
        finally:
            if self.tickets.pop(request, None):
                self.allocator.remove(request, now := time.monotonic())
                self.totals.held(request, now)
                self.dispatch()
                self.announce(request.owner)

    def dispatch(self) -> None:
        """Grant what can be granted, and tell other daemons what is held and waited for."""
        allocator, claims = self.allocator, self._claims
        if not claims:
            self._grant()
            return
        before = claims.neighbours
        claims.refresh()
        self._grant()
        # A lease from before a restart or a reload goes first, because its command runs already.
        missing = claims.keep(allocator.claimed, threads_of(allocator.floor))
        overdue = [Reservation(0, missing, agents) for agents in (False, True) if missing]
        claims.reserve([*overdue, *allocator.reservations.values()])
        claims.retry_later(waiting=any(queue.waiting for queue in allocator.queues.values()))
        if claims.neighbours != before:
            for owner in {each.owner for each in self.tickets if each.granted_at is None}:
                self.announce(owner)

    def _grant(self) -> None:
        for request in self.allocator.dispatch(time.monotonic()):
            ticket = self.tickets[request]
            self.totals.granted(request, ticket.queued_s)
            ticket.resolve(self._pinned(request))
            self.announce(request.owner)
        if self.allocator.put_off:
            self._room_kept.fire()

    def _pinned(self, request: Request) -> Pinned:
        pool, pin = self.allocator.memory_and_gpus, self.allocator.settings.cores.pinning
        gpus = request.gpus if pool.gpus else None
        pinned = pinned_to((*request.cores, *request.borrowed), pin, request.needs, gpus)
        return pinned.model_copy(update={"memory_ceiling_bytes": pool.memory_bytes})
