"""Queues, waits, use and spend, as Prometheus names them."""

import time
from collections import Counter
from collections.abc import Mapping

from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.api.machine_view import user_statuses
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.model.machine_status import Metric, Sample
from hillclimbd.model.status import RunStatus

_QUEUES = {"lease": "cores", "agent": "agents", "generator": "generators", "chore": "chores"}


def gather(registry: Registry, peer: Peer) -> list[Metric]:
    return [*_of_queues(registry), *_of_machine(registry), *_of_users(registry, peer)]


def _of_queues(registry: Registry) -> list[Metric]:
    scheduler, now = registry.services.scheduler, time.monotonic()
    totals, queues = scheduler.totals, scheduler.allocator.queues
    longest_s = dict.fromkeys(_QUEUES, 0.0)
    for request, ticket in scheduler.tickets.items():
        if request.granted_at is None:
            longest_s[request.kind] = max(longest_s[request.kind], now - ticket.asked_at)

    def metric(name: str, text: str, by_kind: Mapping[str, float]) -> Metric:
        return _metric(name, text, ["queue"], {(_QUEUES[k],): by_kind[k] for k in _QUEUES})

    return [
        metric("queue_length", "Requests that wait.", {k: queues[k].waiting for k in _QUEUES}),
        metric("longest_wait_seconds", "The age of the oldest request that waits.", longest_s),
        metric("grants_total", "Requests granted.", totals.grants),
        metric("wait_seconds_total", "The time that granted requests had waited.", totals.waited_s),
    ]


def _of_machine(registry: Registry) -> list[Metric]:
    allocator = registry.services.scheduler.allocator
    ledger, memory_and_gpus, queues = allocator.ledger, allocator.memory_and_gpus, allocator.queues
    generators = allocator.settings.concurrency.machine_max_generators
    used_and_limit = {
        "cores": (len(ledger.cores) - len(ledger.free), len(ledger.cores)),
        "agents": (queues["agent"].held, allocator.max_agents or 0),
        "generators": (queues["generator"].held, generators),
        "memory_bytes": (memory_and_gpus.reserved_bytes, memory_and_gpus.memory_bytes),
        "gpus": (
            len(memory_and_gpus.gpus) - len(memory_and_gpus.free_gpus),
            len(memory_and_gpus.gpus),
        ),
    }
    return [
        _metric(name, text, ["resource"], {(k,): both[side] for k, both in used_and_limit.items()})
        for side, name, text in (
            (0, "used", "What is leased now."),
            (1, "limit", "What can be leased. For slots, 0 means no cap."),
        )
    ]


def _of_users(registry: Registry, peer: Peer) -> list[Metric]:
    """Everyone sees who used the machine. Runs and spending are for their owner and the admins."""
    scheduler = registry.services.scheduler
    users = user_statuses(scheduler)
    spent = {u: own for u, own in scheduler.totals.totals.items() if peer.may_see_name(u)}
    runs = Counter(
        (
            each.owner.name,
            each.now.state if isinstance(each.now, RunStatus) else each.now.state.state,
        )
        for each in registry.entries.values()
        if peer.may_see(each.uid)
    )

    def metric(name: str, text: str, by_user: Mapping[str, float]) -> Metric:
        return _metric(name, text, ["user"], {(user,): v for user, v in by_user.items()})

    def spending(measure: str) -> dict[str, float]:
        return {user: own.get(measure, 0) for user, own in spent.items()}

    return [
        metric("core_seconds_total", "Leased cores.", {u.user: u.core_s for u in users}),
        metric("agent_seconds_total", "Agent and model calls.", {u.user: u.agent_s for u in users}),
        metric("gpu_seconds_total", "Leased GPUs.", {u.user: u.gpu_s for u in users}),
        metric("tokens_total", "Tokens of all kinds.", spending("tokens")),
        metric("cost_dollars_total", "What calls have cost.", spending("cost_usd")),
        _metric("runs", "Stored runs.", ["user", "state"], {(*k,): n for k, n in runs.items()}),
    ]


def _metric(
    name: str, text: str, labels: list[str], values: Mapping[tuple[str, ...], float]
) -> Metric:
    return Metric(
        name=f"hillclimb_{name}",
        kind="counter" if name.endswith("_total") else "gauge",
        help=text,
        samples=[
            Sample(labels=dict(zip(labels, key, strict=True)), value=value)
            for key, value in values.items()
        ],
    )
