"""The daemon's metrics: queues, waits, resources and spending."""

import time
from collections import Counter
from collections.abc import Iterator

from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.api.machine_view import user_statuses
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.model.machine_status import Metric, Sample
from hillclimbd.model.status import RunStatus

_QUEUES = {"lease": "cores", "agent": "agents", "generator": "generators", "chore": "chores"}
# Each metric's labels and help text. The name of a counter ends in `_total`.
_METRICS = {
    "queue_length": (["queue"], "Requests that wait."),
    "longest_wait_seconds": (["queue"], "The age of the oldest request that waits."),
    "grants_total": (["queue"], "Requests granted."),
    "wait_seconds_total": (["queue"], "The time that granted requests had waited."),
    "used": (["resource"], "What is leased now."),
    "limit": (["resource"], "What can be leased. For slots, 0 means no cap."),
    "core_seconds_total": (["user"], "Leased cores."),
    "agent_seconds_total": (["user"], "Agent and model calls."),
    "gpu_seconds_total": (["user"], "Leased GPUs."),
    "tokens_total": (["user"], "Tokens of all kinds."),
    "cost_dollars_total": (["user"], "What calls have cost."),
    "runs": (["user", "state"], "Stored runs."),
}

# A metric's name, the values of its labels, and a number.
_Reading = tuple[str, list[str], float]


def gather(registry: Registry, peer: Peer) -> list[Metric]:
    samples: dict[str, list[Sample]] = {name: [] for name in _METRICS}
    for name, labels, value in *_of_machine(registry), *_of_users(registry, peer):
        named = dict(zip(_METRICS[name][0], labels, strict=True))
        samples[name].append(Sample(labels=named, value=value))
    return [
        Metric(
            name=f"hillclimb_{name}",
            kind="counter" if name.endswith("_total") else "gauge",
            help=text,
            samples=samples[name],
        )
        for name, (_, text) in _METRICS.items()
    ]


def _of_machine(registry: Registry) -> Iterator[_Reading]:
    scheduler, now = registry.services.scheduler, time.monotonic()
    allocator = scheduler.allocator
    ledger, pool, queues = allocator.ledger, allocator.memory_and_gpus, allocator.queues
    waiting = [(r.kind, t.asked_at) for r, t in scheduler.tickets.items() if r.granted_at is None]
    for kind, queue in _QUEUES.items():
        yield "queue_length", [queue], queues[kind].waiting
        oldest = min((asked_at for each, asked_at in waiting if each == kind), default=now)
        yield "longest_wait_seconds", [queue], now - oldest
        yield "grants_total", [queue], scheduler.totals.grants[kind]
        yield "wait_seconds_total", [queue], scheduler.totals.waited_s[kind]
    generators = allocator.settings.concurrency.machine_max_generators
    for resource, used, limit in (
        ("cores", len(ledger.cores) - len(ledger.free), len(ledger.cores)),
        ("agents", queues["agent"].held, allocator.max_agents or 0),
        ("generators", queues["generator"].held, generators),
        ("memory_bytes", pool.reserved_bytes, pool.memory_bytes),
        ("gpus", len(pool.gpus) - len(pool.free_gpus), len(pool.gpus)),
    ):
        yield "used", [resource], used
        yield "limit", [resource], limit


def _of_users(registry: Registry, peer: Peer) -> Iterator[_Reading]:
    """Everyone sees who used the machine. Runs and spending are for their owner and the admins."""
    scheduler = registry.services.scheduler
    for usage in user_statuses(scheduler):
        yield "core_seconds_total", [usage.user], usage.core_s
        yield "agent_seconds_total", [usage.user], usage.agent_s
        yield "gpu_seconds_total", [usage.user], usage.gpu_s
    for user, totals in scheduler.totals.totals.items():
        if peer.may_see_name(user):
            yield "tokens_total", [user], totals.get("tokens", 0)
            yield "cost_dollars_total", [user], totals.get("cost_usd", 0)
    runs = Counter(
        (run.owner.name, run.now.state if isinstance(run.now, RunStatus) else run.now.state.state)
        for run in registry.entries.values()
        if peer.may_see(run.uid)
    )
    yield from (("runs", [*labels], number) for labels, number in runs.items())
