"""Removing runs that are at rest: one on request, and old ones by the retention settings."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress

import anyio
import structlog

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimbd.daemon.host.accounts import NoSuchUser
from hillclimbd.daemon.runs.recovery import Recovery
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.model.machine import Retention
from hillclimbd.model.status import RunStatus
from hillclimbd.model.steps import Close, RemoveRun

# The wait before a failed removal is retried. It also limits the delay after a system suspend.
_LONGEST_PAUSE_S = 3600.0

log = structlog.get_logger()


async def remove(registry: Registry, entry: RunEntry, keep_best: bool) -> None:
    """The journal goes last, so a removal that is cut short can be repeated."""
    run_id, runners = entry.run_id, registry.services.runners
    if entry.live or entry.timer or run_id in registry.busy:
        raise FailedPrecondition(f"Run {run_id} is active. First: hillclimb stop {run_id}")
    with registry.marking_busy(run_id), anyio.CancelScope(shield=True):
        # Nobody can act for a deleted account, so its folder is left to whoever has its home.
        with suppress(NoSuchUser):
            if not entry.damaged:
                with registry.reading(entry) as journal:
                    context = journal.header()[0].context
                await runners.call(entry.uid, RemoveRun(context=context, keep_best=keep_best))
            await runners.call(entry.uid, Close(run_id=run_id))
        registry.journals.remove(entry.path)
        del registry.entries[run_id]
        registry.changed[entry.uid].fire()


async def enforce_retention(registry: Registry, recovery: Recovery) -> None:
    await recovery.finished(lambda uid: True)
    not_before: dict[str, float] = {}
    while True:
        seen, next_at = registry.activity.count, math.inf
        retention = registry.services.settings.retention
        for entry, status, due_at in list(_due_times(registry, retention)):
            due_at = max(due_at, not_before.get(entry.run_id, 0))
            # It may have been resumed or removed while an earlier one was.
            if due_at <= time.time() and entry.now is status and entry.path.exists():
                try:
                    await remove(registry, entry, keep_best=True)
                    log.info("run removed by retention", run=entry.run_id)
                    continue
                except (HillclimbError, OSError) as fault:
                    log.warning("cannot remove", run=entry.run_id, reason=str(fault))
                    due_at = not_before[entry.run_id] = time.time() + _LONGEST_PAUSE_S
            next_at = min(next_at, due_at)
        with anyio.move_on_after(min(next_at - time.time() + 0.001, _LONGEST_PAUSE_S)):
            await registry.activity.wait(seen)


def _due_times(
    registry: Registry, retention: Retention
) -> Iterator[tuple[RunEntry, RunStatus, float]]:
    """A paused run has work to go on with, and a damaged one may yet be restored. Both stay."""
    if retention == Retention():
        return
    for uid in {entry.uid for entry in registry.entries.values()}:
        ended = [
            (each.now.ended_at, each, each.now)
            for each in registry.of_user(uid)
            if isinstance(each.now, RunStatus) and each.now.ended_at and each.now.state != "paused"
        ]
        ended.sort(key=lambda each: -each[0])
        for newer, (ended_at, entry, status) in enumerate(ended):
            surplus = newer >= (retention.max_runs or math.inf)
            yield entry, status, 0 if surplus else ended_at + (retention.max_age_s or math.inf)
