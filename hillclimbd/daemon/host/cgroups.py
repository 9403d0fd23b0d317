"""A cgroup for each step, where systemd has delegated a cgroup v2 to the daemon.

    <unit>/daemon
    <unit>/user-<uid>/runner      the runner, its launcher and the supervisors
    <unit>/user-<uid>/step-<n>    one agent or verifier

The limits stay the daemon's. A user gets only the files that let a process of theirs move from
`runner` into a step, and end it.
"""

import errno
import itertools
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import structlog

from hillclimb_client.protocol.errors import Unavailable
from hillclimbd.model.base import format_cpu_list
from hillclimbd.model.steps import Pinned

_MOUNT = Path("/sys/fs/cgroup")
_WANTED = ("cpuset", "memory", "pids")
# Killed processes take a moment to go: these add up to ten seconds.
_REMOVAL_PAUSES_S = tuple(0.005 * 2**doubling for doubling in range(11))

log = structlog.get_logger()


class Cgroups:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._numbers = itertools.count(1)
        offered = (top / "cgroup.controllers").read_text().split()
        self.controllers = [name for name in _WANTED if name in offered]
        # A group that enables controllers for its children may hold no process itself.
        (top / "daemon").mkdir(exist_ok=True)
        (top / "daemon/cgroup.procs").write_text("0")
        self._enable_controllers(top)

    @classmethod
    def delegated(cls) -> "Cgroups | None":
        """Take over this process's cgroup, if it is marked as delegated and holds no other."""
        try:
            top = _MOUNT / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
            marked = _is_our_user_unit(top) or os.getxattr(top, "user.delegate") == b"1"
            alone = (top / "cgroup.procs").read_text().split() == [str(os.getpid())]
        except OSError:
            return None
        try:
            return cls(top) if marked and alone else None
        except OSError as error:
            log.warning("cannot use the delegated cgroup", error=str(error))
            return None

    def add_runner(self, uid: int, pid: int) -> None:
        user = self._of_user(uid)
        for folder in user, user / "runner":
            _make(folder)
        self._enable_controllers(user)
        # Moving a process takes the right to this file in the group above both places.
        os.chown(user / "cgroup.procs", uid, -1)
        (user / "runner/cgroup.procs").write_text(str(pid))

    def kill_user(self, uid: int) -> None:
        _kill(self._of_user(uid))

    @asynccontextmanager
    async def step(self, uid: int, on: Pinned, max_tasks: int) -> AsyncIterator[Pinned]:
        """No process is left in the step's group when this ends."""
        folder = self._of_user(uid) / f"step-{next(self._numbers)}"
        try:
            try:
                self._prepare(folder, uid, on, max_tasks)
            except OSError as error:
                raise Unavailable(f"Cannot make the cgroup {folder}: {error.strerror}.") from None
            yield on.model_copy(update={"cgroup": str(folder)})
        finally:
            with anyio.CancelScope(shield=True):
                await _remove(folder)

    def _prepare(self, folder: Path, uid: int, on: Pinned, max_tasks: int) -> None:
        limits: dict[str, object] = {"pids.max": max_tasks, "memory.oom.group": 1}
        if on.pin:
            limits["cpuset.cpus"] = format_cpu_list(on.cores)
        if on.memory_cap:
            limits |= {"memory.max": on.memory_cap, "memory.swap.max": 0}
        _make(folder)
        # Which files there are depends on the controllers and on the kernel.
        for name, value in limits.items():
            if (folder / name).exists():
                (folder / name).write_text(str(value))
        for name in "cgroup.procs", "cgroup.kill":
            with suppress(FileNotFoundError):
                os.chown(folder / name, uid, -1)

    def _of_user(self, uid: int) -> Path:
        return self._top / f"user-{uid}"

    def _enable_controllers(self, folder: Path) -> None:
        (folder / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in self.controllers))


def _is_our_user_unit(folder: Path) -> bool:
    """A user's own systemd may delegate a cgroup without marking it."""
    return folder.name == "hillclimbd.service" and folder.stat().st_uid == os.getuid() != 0


def _make(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)


def _kill(folder: Path) -> None:
    with suppress(OSError):
        (folder / "cgroup.kill").write_text("1")


async def _remove(folder: Path) -> None:
    for pause_s in _REMOVAL_PAUSES_S:
        try:
            folder.rmdir()  # noqa: ASYNC240
        except OSError as error:
            if error.errno == errno.EBUSY:
                _kill(folder)
                await anyio.sleep(pause_s)
                continue
        return
    log.warning("a step's processes outlive their kill", cgroup=str(folder))
