"""Deletes the stored credentials of a run that failed to start.

A runner stores a run's environment before the journal says that the run is active, and only
a run that ends removes it. A marker file beside the journals covers that gap, also across a crash.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import structlog
from anyio.abc import TaskGroup

from hillclimb_client.protocol.errors import HillclimbError
from hillclimbd.daemon.host.runners import Runners
from hillclimbd.daemon.services import with_retries
from hillclimbd.daemon.store.journal_folder import JournalFolder
from hillclimbd.model.steps import Close

log = structlog.get_logger()


class CredentialCleanup:
    def __init__(
        self, journals: JournalFolder, runners: Runners, in_use: Callable[[str], bool]
    ) -> None:
        """`in_use` tells, by a run's id, whether it is active or will resume by itself."""
        self._journals = journals
        self._runners = runners
        self._in_use = in_use
        self._sweeps: dict[str, anyio.Event] = {}

    def sweep(self, tasks: TaskGroup, uid: int) -> None:
        """Clean up after the starts that an earlier daemon left unfinished for one user."""

        async def clean_up(run_id: str) -> None:
            await self._clean_up(uid, run_id)
            self._sweeps.pop(run_id).set()

        for owner, run_id, _ in self._journals.marks():
            if owner == uid and run_id not in self._sweeps:
                self._sweeps[run_id] = anyio.Event()
                tasks.start_soon(clean_up, run_id)

    @asynccontextmanager
    async def guarding(self, uid: int, run_id: str) -> AsyncIterator[None]:
        """The block gives a runner the run's environment, and then activates the run."""
        if sweep := self._sweeps.get(run_id):
            await sweep.wait()
        self._journals.mark(uid, run_id)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._clean_up(uid, run_id)

    async def _clean_up(self, uid: int, run_id: str) -> None:
        try:
            if not self._in_use(run_id):
                await with_retries(lambda: self._runners.call(uid, Close(run_id=run_id)))
        except HillclimbError as fault:
            log.warning("keys stay on file until the next start", run=run_id, reason=str(fault))
        else:
            with suppress(OSError):
                self._journals.unmark(uid, run_id)
