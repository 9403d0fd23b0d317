"""Seeing and ending the processes below this one."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress

SUPERVISOR_NAME = b"hc-supervisor"

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")

# Positions in /proc/PID/stat, counted from the field after the command's name.
_STATE, _PARENT, _RESIDENT_PAGES = 0, 1, 21


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # The process has just ended.
        return b""


def _stat(path: str) -> list[bytes]:
    return _read(f"{path}/stat").rpartition(b")")[2].split()


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def children(pid: int) -> list[int]:
    if _KERNEL_LISTS_CHILDREN:
        return [int(c) for thread in _threads(pid) for c in _read(f"{thread}/children").split()]
    return [
        int(other)
        for other in os.listdir("/proc")
        if other.isdigit() and _stat(f"/proc/{other}")[_PARENT : _PARENT + 1] == [b"%d" % pid]
    ]


def descendants() -> Iterator[int]:
    pending = children(os.getpid())
    while pending:
        pid = pending.pop()
        pending += children(pid)
        yield pid


def sample() -> tuple[int, int]:
    """Return the runnable threads and the resident bytes of all descendants."""
    runnable = pages = 0
    for pid in descendants():
        threads = [fields for fields in map(_stat, _threads(pid)) if fields]
        runnable += sum(fields[_STATE] == b"R" for fields in threads)
        pages += max((int(fields[_RESIDENT_PAGES]) for fields in threads), default=0)
    return runnable, pages * _PAGE_BYTES


def is_supervisor(pid: int) -> bool:
    alive = _stat(f"/proc/{pid}")[_STATE : _STATE + 1] != [b"Z"]
    return alive and _read(f"/proc/{pid}/comm").strip() == SUPERVISOR_NAME


def send(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def sweep(spare: Callable[[int], bool] = lambda pid: False) -> dict[int, int]:
    """Kill and reap every descendant of this subreaper, and return their wait statuses.

    Only children are killed, since their ids cannot be reused before we reap them. Each round makes
    the next generation our children.
    """
    statuses = {}
    while doomed := [pid for pid in children(os.getpid()) if not spare(pid)]:
        for pid in doomed:
            send(pid, signal.SIGKILL)
        for pid in doomed:
            statuses[pid] = os.waitpid(pid, 0)[1]
    return statuses
