"""The limit on one user's active runs."""

from collections import defaultdict

from hillclimb_client.errors import ResourceExhausted
from hillclimbd.tasks import Signal


class RunLimit:
    """A user's runs stand in one line, and the first `limit` of them may go."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines: dict[int, list[str]] = defaultdict(list)
        self._moved = Signal()

    def resize(self, limit: int) -> None:
        self._limit = limit
        self._moved.fire()

    def require_room(self, uid: int) -> None:
        if len(self._lines[uid]) >= self._limit:
            raise ResourceExhausted(
                f"You have {len(self._lines[uid])} active runs, and limits.max_active_runs is"
                f" {self._limit}. Stop one, or add --queue to wait for a place."
            )

    def join(self, uid: int, run_id: str) -> None:
        self._lines[uid].append(run_id)

    def leave(self, uid: int, run_id: str) -> None:
        self._lines[uid].remove(run_id)
        self._moved.fire()

    def place(self, uid: int, run_id: str) -> int:
        """Return 0 for a run that may go, and else its place among those that wait."""
        return max(self._lines[uid].index(run_id) + 1 - self._limit, 0)

    async def wait(self, uid: int, run_id: str) -> None:
        while self.place(uid, run_id):
            await self._moved.wait()
