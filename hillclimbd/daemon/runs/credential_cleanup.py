"""Taking a user's keys off the disk when the run that they were given for never got going.

A runner has a run's environment on file before the journal says that the run is active, and only
a run that ends removes it. A mark beside the journals covers that gap, also across a crash.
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
        """`in_use` tells, by a run's id, whether it is going on or will by itself."""
        self._journals = journals
        self._runners = runners
        self._in_use = in_use
        self._sweeps: dict[str, anyio.Event] = {}

    def sweep(self, tasks: TaskGroup, uid: int) -> None:
        """Settle what an earlier daemon was in the middle of for one user."""

        async def settle(run_id: str) -> None:
            await self._settle(uid, run_id)
            self._sweeps.pop(run_id).set()

        for owner, run_id, _ in self._journals.marks():
            if owner == uid and run_id not in self._sweeps:
                self._sweeps[run_id] = anyio.Event()
                tasks.start_soon(settle, run_id)

    @asynccontextmanager
    async def handing_over(self, uid: int, run_id: str) -> AsyncIterator[None]:
        """The block gives a runner the run's environment, and then activates the run."""
        if sweep := self._sweeps.get(run_id):
            await sweep.wait()
        self._journals.mark(uid, run_id)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._settle(uid, run_id)

    async def _settle(self, uid: int, run_id: str) -> None:
        try:
            if not self._in_use(run_id):
                await with_retries(lambda: self._runners.call(uid, Close(run_id=run_id)))
        except HillclimbError as fault:
            log.warning("keys stay on file until the next start", run=run_id, reason=str(fault))
        else:
            with suppress(OSError):
                self._journals.unmark(uid, run_id)
