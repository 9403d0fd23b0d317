"""The machine's ledger, as one caller may see it."""

import os
from collections import Counter

from hillclimbd.api.access import Peer
from hillclimbd.engine.seats import Seats
from hillclimbd.engine.services import Services
from hillclimbd.model.machine_status import (
    AgentsStatus,
    ClusterStatus,
    CoreStatus,
    GpuStatus,
    Holder,
    MachineStatus,
    MemoryStatus,
    PoolStatus,
    RemoteCore,
    RemoteHost,
    UserStatus,
    Waiter,
)
from hillclimbd.scheduler.roster import by_machine, merged
from hillclimbd.scheduler.service import Scheduler, Ticket

_FLOOR = Holder(user=None, run_id=None, search=None, purpose="the agents' floor")
# All that other users learn of a piece of work. Even a run's id would name its problem.
_KINDS = {"agent": "agent", "chore": "chore", "generator": "model call", "lease": "verifier"}


def machine_status(services: Services, peer: Peer) -> MachineStatus:
    scheduler = services.scheduler
    allocator, stock = scheduler.allocator, scheduler.allocator.stock

    def holder(ticket: Ticket) -> Holder:
        user, run_id, search = ticket.request.owner
        if peer.may_see_name(user):
            return Holder(user=user, run_id=run_id, search=search or None, purpose=ticket.purpose)
        kind = "exec" if ticket.request.for_exec else _KINDS[ticket.request.kind]
        return Holder(user=user, run_id=None, search=None, purpose=kind)

    def pool(kind: str, limit: int) -> PoolStatus:
        tickets = scheduler.tickets.values()
        running = [t for t in tickets if t.request.kind == kind and t.request.granted_at]
        queue = allocator.queues[kind]
        return PoolStatus(
            used=queue.held, limit=limit, waiting=queue.waiting, running=list(map(holder, running))
        )

    of_thread = {thread: _FLOOR for core in allocator.floor for thread in core.threads}
    of_gpu: dict[str, Holder] = {}
    for lease in allocator.leases:
        held_by = holder(scheduler.tickets[lease])
        of_thread |= {t: held_by for core in (*lease.cores, *lease.idled) for t in core.threads}
        of_gpu |= dict.fromkeys(lease.gpus, held_by)
    agents = pool("agent", allocator.max_agents or 0)
    return MachineStatus(
        pid=os.getpid(),
        agents=AgentsStatus(**dict(agents), floor=allocator.ledger.floor_size),
        generators=pool("generator", allocator.settings.concurrency.machine_max_generators),
        cores=[
            CoreStatus(
                cpus=list(core.threads),
                node=core.node,
                speed_class=core.speed_class,
                holder=next((of_thread[each] for each in core.threads if each in of_thread), None),
                busy=core.cpu in allocator.ledger.busy,
            )
            for _, core in sorted(allocator.ledger.cores.items())
        ],
        memory=MemoryStatus(reserved_bytes=stock.reserved_bytes, limit_bytes=stock.memory_bytes),
        gpus=[GpuStatus(device=gpu, holder=of_gpu.get(gpu)) for gpu in stock.gpus],
        clusters=[
            _cluster_status(user, address, seats)
            for (user, address), seats in services.clusters.items()
            if peer.may_see_name(user)
        ],
        queue=[
            Waiter(**dict(holder(ticket)), waits_for=waits_for, place=place)
            for ticket, (waits_for, place) in scheduler.waiting().items()
        ],
        users=user_statuses(scheduler),
        usage_since=scheduler.meter.since,
    )


def _cluster_status(user: str, address: str, seats: Seats) -> ClusterStatus:
    holders = {
        (seat.place.machine, cpu): Holder(
            user=user, run_id=seat.owner.run, search=seat.owner.search, purpose=seat.purpose
        )
        for seat in seats.seats
        if seat.place
        for cpu in seat.place.cores
    }
    workers = (worker for member in seats.members for worker in member.roster.workers)
    hosts = [
        RemoteHost(
            host=host.host,
            cpu_model=host.cpu_model,
            cores=[
                RemoteCore(cpus=core, holder=holders.get((host.machine, core[0])))
                for core in host.cores
            ],
        )
        for host in sorted(map(merged, by_machine(workers)), key=lambda each: each.host)
    ]
    waiting = sum(seat.place is None for seat in seats.seats)
    return ClusterStatus(address=address, user=user, hosts=hosts, waiting=waiting)


def user_statuses(scheduler: Scheduler) -> list[UserStatus]:
    allocator, totals = scheduler.allocator, scheduler.usage()
    waiting = Counter(each.owner.user for each in scheduler.tickets if each.granted_at is None)
    cores: Counter[str] = Counter()
    for lease in allocator.leases:
        cores[lease.owner.user] += len(lease.cores) + len(lease.idled)
    return [
        UserStatus(
            user=user,
            weight=allocator.policy(user).weight,
            cores=cores[user],
            agents=sum(allocator.queues[kind].held_by(user) for kind in ("agent", "generator")),
            waiting=waiting[user],
            **{key: totals.get(user, {}).get(key, 0) for key in ("core_s", "agent_s", "gpu_s")},
        )
        for user in sorted({*totals, *waiting})
    ]
