"""Counting and ending every process that a benchmark has started, however indirectly."""

import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def adopting() -> Iterator[None]:
    """Keep daemons and orphans among our descendants, and end all of those on the way out."""
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        while left := descendants():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            with suppress(ChildProcessError):
                os.wait()


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def cpu_s() -> float:
    """Return the user and system time of all descendants so far, living or not."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = reaped.ru_utime + reaped.ru_stime
    for process in descendants():
        with suppress(psutil.NoSuchProcess, OSError):
            times = process.cpu_times()
            total += _own_cpu_s(process.pid) + times.children_user + times.children_system
    return total


def pss_mb() -> float:
    """Return the memory of all descendants, with each shared page divided among its users."""
    total = 0
    for process in descendants():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _own_cpu_s(pid: int) -> float:
    """/proc counts in ticks of 10 ms, which is too coarse for a process that is nearly idle."""
    clock = ctypes.c_int()
    if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)
