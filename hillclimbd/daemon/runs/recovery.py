"""Loads the stored runs when the daemon starts. One user's long journal delays no other's."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing

import anyio
import structlog
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.host.accounts import user_name
from hillclimbd.daemon.runs.driver import as_fault
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry, failed_status
from hillclimbd.daemon.store.journal_folder import Entry
from hillclimbd.model.events import Reason

log = structlog.get_logger()


class Recovery:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.pending: dict[int, anyio.Event] = {}

    def start(self, tasks: TaskGroup) -> None:
        journals = self._registry.journals
        found: dict[int, list[Entry]] = defaultdict(list)
        for stored in journals.entries():
            found[stored.uid].append(stored)
        for uid in found.keys() | {mark.uid for mark in journals.marks()}:
            self.pending[uid] = anyio.Event()
            tasks.start_soon(self._recover, tasks, uid, found[uid])

    async def finished(self, concerns: Callable[[int], bool]) -> None:
        """Wait for the runs of the users whose uids pass this test."""
        for uid, done in list(self.pending.items()):
            if concerns(uid):
                await done.wait()

    async def _recover(self, tasks: TaskGroup, uid: int, found: list[Entry]) -> None:
        registry = self._registry
        with registry.marking_busy(*(stored.run_id for stored in found)):
            interrupted = [run for stored in found if (run := await self._load(stored))]
        for run in sorted(interrupted, key=lambda r: (r.clock.elapsed_s == 0, r.spec.number)):
            registry.restart(run)
        _order_damaged_runs(registry.of_user(uid))
        registry.cleanup.sweep(tasks, uid)
        self.pending.pop(uid).set()
        registry.activity.fire()

    async def _load(self, stored: Entry) -> Run | None:
        """Return the run if it was queued or running. Any other is listed."""
        await checkpoint()
        registry, uid, run_id, path = self._registry, stored.uid, stored.run_id, stored.path
        try:
            with ExitStack() as cleanup:
                journal = cleanup.enter_context(closing(registry.journals.open(path)))
                journal.check()
                spec, status = journal.header()
                if status:
                    registry.add(RunEntry(uid, run_id, spec.created_at, path, status, spec.number))
                elif (run := await Run.replayed(journal)).state.state in ACTIVE_STATES:
                    cleanup.pop_all()
                    return run
                else:
                    registry.store_final_status(run, registry.register(run))
        except Exception as error:  # noqa: BLE001 (One user's journal must not stop the daemon.)
            self._list_damaged(stored, Reason.of(as_fault(error, run_id)))
        return None

    def _list_damaged(self, stored: Entry, reason: Reason) -> None:
        log.error("journal unreadable", run=stored.run_id, reason=reason.text)
        try:
            changed_at = stored.path.stat().st_mtime
        except OSError:  # It has been deleted since the daemon started.
            return
        status = failed_status(stored.run_id, user_name(stored.uid), reason, changed_at)
        self._registry.add(
            RunEntry(stored.uid, stored.run_id, changed_at, stored.path, status, damaged=True)
        )


def _order_damaged_runs(entries: list[RunEntry]) -> None:
    """Their own numbers cannot be read, so they go by their files' times."""
    number = 0
    for entry in sorted(entries, key=lambda each: each.created_at):
        number = entry.number = number if entry.damaged else entry.number
