"""Builds the reply of `ps`, with other users' details hidden."""

import os
from collections import Counter

from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.cluster.queue import ClusterQueue
from hillclimbd.daemon.cluster.worker_pool import by_machine, merged
from hillclimbd.daemon.scheduler.service import Scheduler, Ticket
from hillclimbd.daemon.services import Services
from hillclimbd.model import machine_status
from hillclimbd.model.machine_status import Holder, MemoryStatus, RemoteCore, Waiter

_FLOOR = Holder(user=None, run_id=None, search=None, purpose="the agents' floor")
# All that other users learn of a piece of work. Even a run's id would name its problem.
_KINDS = {"agent": "agent", "chore": "chore", "generator": "model call", "lease": "verifier"}


def describe_machine(services: Services, peer: Peer) -> machine_status.MachineStatus:
    scheduler = services.scheduler
    allocator, pools = scheduler.allocator, scheduler.allocator.memory_and_gpus

    def holder(ticket: Ticket) -> Holder:
        user, run_id, search = ticket.request.owner
        if peer.may_see_name(user):
            return Holder(user=user, run_id=run_id, search=search or None, purpose=ticket.purpose)
        kind = "exec" if ticket.request.for_exec else _KINDS[ticket.request.kind]
        return Holder(user=user, run_id=None, search=None, purpose=kind)

    def pool(kind: str, limit: int) -> machine_status.PoolStatus:
        tickets = scheduler.tickets.values()
        running = [t for t in tickets if t.request.kind == kind and t.request.granted_at]
        queue = allocator.queues[kind]
        return machine_status.PoolStatus(
            used=queue.held, limit=limit, waiting=queue.waiting, running=list(map(holder, running))
        )

    of_thread = {thread: _FLOOR for core in allocator.floor for thread in core.threads}
    of_gpu: dict[str, Holder] = {}
    for lease in allocator.leases:
        held_by = holder(scheduler.tickets[lease])
        of_thread |= {t: held_by for core in (*lease.cores, *lease.idled) for t in core.threads}
        of_gpu |= dict.fromkeys(lease.gpus, held_by)
    agents = pool("agent", allocator.max_agents or 0)
    return machine_status.MachineStatus(
        pid=os.getpid(),
        agents=machine_status.AgentsStatus(**dict(agents), floor=allocator.ledger.floor_size),
        generators=pool("generator", allocator.settings.concurrency.machine_max_generators),
        cores=[
            machine_status.CoreStatus(
                cpus=list(core.threads),
                node=core.node,
                speed_class=core.speed_class,
                holder=next((of_thread[each] for each in core.threads if each in of_thread), None),
                busy=core.cpu in allocator.ledger.busy,
            )
            for _, core in sorted(allocator.ledger.cores.items())
        ],
        memory=MemoryStatus(reserved_bytes=pools.reserved_bytes, limit_bytes=pools.memory_bytes),
        gpus=[machine_status.GpuStatus(device=gpu, holder=of_gpu.get(gpu)) for gpu in pools.gpus],
        clusters=[
            _cluster_status(user, address, queue)
            for (user, address), queue in services.clusters.items()
            if peer.may_see_name(user)
        ],
        queue=[
            Waiter(**dict(holder(ticket)), waits_for=text, wait_code=code, place=place)
            for ticket, ((code, text), place) in scheduler.waiting().items()
        ],
        users=user_statuses(scheduler),
        usage_since=scheduler.totals.since,
    )


def _cluster_status(user: str, address: str, queue: ClusterQueue) -> machine_status.ClusterStatus:
    holders: dict[tuple[str, int], Holder] = {}
    for request in queue.requests:
        _, run_id, search = request.owner
        holder = Holder(user=user, run_id=run_id, search=search, purpose=request.purpose)
        if place := request.place:
            holders |= {(place.machine, cpu): holder for cpu in place.cores}
    workers = (worker for member in queue.members for worker in member.pool.workers)
    hosts = [
        machine_status.RemoteHost(
            host=host.host,
            cpu_model=host.cpu_model,
            cores=[
                RemoteCore(cpus=core, holder=holders.get((host.machine, core[0])))
                for core in host.cores
            ],
        )
        for host in sorted(map(merged, by_machine(workers)), key=lambda each: each.host)
    ]
    waiting = sum(request.place is None for request in queue.requests)
    return machine_status.ClusterStatus(address=address, user=user, hosts=hosts, waiting=waiting)


def user_statuses(scheduler: Scheduler) -> list[machine_status.UserStatus]:
    allocator, totals = scheduler.allocator, scheduler.usage()
    waiting = Counter(each.owner.user for each in scheduler.tickets if each.granted_at is None)
    cores: Counter[str] = Counter()
    for lease in allocator.leases:
        cores[lease.owner.user] += len(lease.cores) + len(lease.idled)
    return [
        machine_status.UserStatus(
            user=user,
            weight=allocator.policy(user).weight,
            cores=cores[user],
            agents=sum(allocator.queues[kind].held_by(user) for kind in ("agent", "generator")),
            waiting=waiting[user],
            **{key: totals.get(user, {}).get(key, 0) for key in ("core_s", "agent_s", "gpu_s")},
        )
        for user in sorted({*totals, *waiting})
    ]
