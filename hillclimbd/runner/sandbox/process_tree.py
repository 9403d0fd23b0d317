"""Lists, samples and kills this process's descendants."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress

from hillclimbd.system.kernel_files import counters, read

# A supervisor has the second name while it waits for a program.
SUPERVISOR_NAME, STANDBY_NAME = b"hc-supervisor", b"hc-standby"

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")

# Positions in /proc/PID/stat, counted from the field after the command's name.
_STATE, _PARENT, _RESIDENT_PAGES = 0, 1, 21


def _stat(path: str) -> list[bytes]:
    return read(f"{path}/stat").rpartition(b")")[2].split()


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def children(pid: int) -> list[int]:
    if _KERNEL_LISTS_CHILDREN:
        return [int(c) for thread in _threads(pid) for c in read(f"{thread}/children").split()]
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


def open_files() -> Iterator[tuple[str, str]]:
    """Yield each descriptor of each descendant, as its link in /proc and that link's target."""
    for pid in descendants():
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    yield descriptor.path, os.readlink(descriptor)


def ancestry(thread: int) -> Iterator[int]:
    """Yield a thread's process, and those above it that are below this one."""
    pid = read(f"/proc/{thread}/status").partition(b"\nTgid:")[2].partition(b"\n")[0]
    while pid and int(pid) != os.getpid():
        yield int(pid)
        pid = b"".join(_stat(f"/proc/{int(pid)}")[_PARENT : _PARENT + 1])


def sample() -> tuple[int, int]:
    """Return the runnable threads and the resident bytes of all descendants."""
    runnable = pages = 0
    for pid in descendants():
        threads = [fields for fields in map(_stat, _threads(pid)) if fields]
        runnable += sum(fields[_STATE] == b"R" for fields in threads)
        pages += max((int(fields[_RESIDENT_PAGES]) for fields in threads), default=0)
    return runnable, pages * _PAGE_BYTES


def memory() -> tuple[int, int, int]:
    """Return descendants' private and shared bytes, and the most that one has of files.

    A page that several share is counted once. That is slow to find out, unlike `sample`.
    """
    allocated = shared = of_files = 0
    for pid in descendants():
        whole, shares = counters(f"/proc/{pid}/status"), counters(f"/proc/{pid}/smaps_rollup")
        # A process can hide its maps, and an old kernel does not break them down.
        allocated += shares.get(b"Pss_Anon", whole.get(b"RssAnon", 0)) + shares.get(b"SwapPss", 0)
        shared += shares.get(b"Pss_Shmem", whole.get(b"RssShmem", 0))
        of_files = max(of_files, whole.get(b"RssFile", 0))
    return allocated * 1024, shared * 1024, of_files * 1024


def is_supervisor(pid: int) -> bool:
    alive = _stat(f"/proc/{pid}")[_STATE : _STATE + 1] != [b"Z"]
    return alive and read(f"/proc/{pid}/comm").strip() in (SUPERVISOR_NAME, STANDBY_NAME)


def send(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def sweep(
    keep: Callable[[int], bool] = lambda pid: False,
    reap: Callable[[int], object] = lambda pid: os.waitpid(pid, 0),
) -> None:
    """Kill and reap every descendant of this subreaper.

    Only children are killed, since their ids cannot be reused before we reap them. Each round makes
    the next generation our children.
    """
    while doomed := [pid for pid in children(os.getpid()) if not keep(pid)]:
        for pid in doomed:
            send(pid, signal.SIGKILL)
        for pid in doomed:
            reap(pid)
