"""The limit on one user's active runs."""

from collections import defaultdict

from hillclimb_client.protocol.errors import ResourceExhausted
from hillclimbd.model.machine import Limits
from hillclimbd.system.tasks import Signal


class RunLimit:
    """Each user's runs form a queue, of which the first `max_active_runs` may run."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._queues: dict[int, list[str]] = defaultdict(list)
        self._moved = Signal()

    def resize(self, limits: Limits) -> None:
        self._limits = limits
        self._moved.fire()

    def require_room(self, uid: int, may_queue: bool) -> None:
        active, queued = self._limits.max_active_runs, self._limits.max_queued_runs
        admitted = len(self._queues[uid])
        if admitted >= active + queued and may_queue:
            raise ResourceExhausted(
                f"You have {admitted - active} runs waiting for a place, and limits.max_queued_runs"
                f" is {queued}. Stop one, or submit this one later.",
                reason_code="queue_full",
            )
        if admitted >= active and not may_queue:
            raise ResourceExhausted(
                f"You have {admitted} active runs, and limits.max_active_runs is {active}. Stop"
                " one, or add --queue to wait for a place."
            )

    def join(self, uid: int, run_id: str) -> None:
        self._queues[uid].append(run_id)

    def leave(self, uid: int, run_id: str) -> None:
        self._queues[uid].remove(run_id)
        self._moved.fire()

    def place(self, uid: int, run_id: str) -> int:
        """Return 0 for a run that may start, and else its place among those that wait."""
        return max(self._queues[uid].index(run_id) + 1 - self._limits.max_active_runs, 0)

    async def wait(self, uid: int, run_id: str) -> None:
        while self.place(uid, run_id):
            await self._moved.wait()
