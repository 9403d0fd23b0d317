"""The registry's entry for one run, whether it is in progress or at rest."""

from dataclasses import dataclass
from pathlib import Path

import anyio

from hillclimbd.daemon.engine.run import Run
from hillclimbd.model.events import Reason
from hillclimbd.model.run import User
from hillclimbd.model.status import RunStatus


@dataclass
class RunEntry:
    uid: int
    run_id: str
    created_at: float
    path: Path
    # The run while it is queued or running, and then its last status.
    now: Run | RunStatus
    number: int = 0
    damaged: bool = False
    # Cancels the wait of a paused run that is due to resume.
    timer: anyio.CancelScope | None = None

    @property
    def live(self) -> Run | None:
        return self.now if isinstance(self.now, Run) else None

    @property
    def owner(self) -> User:
        name = self.now.spec.owner.name if isinstance(self.now, Run) else self.now.owner
        return User(uid=self.uid, name=name)

    def cancel_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None

    async def at_rest(self) -> None:
        while run := self.live:
            await run.changed.wait()


def failed_status(run_id: str, owner: str, reason: Reason, created_at: float) -> RunStatus:
    return RunStatus(
        run_id=run_id, owner=owner, state="failed", created_at=created_at, **reason.fields
    )
