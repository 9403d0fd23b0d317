"""How much memory the machine, or the container, has left."""

import os
from collections.abc import Iterator
from functools import cache

from hillclimbd.system import kernel_files

# The files of each cgroup version: the limit, the use, and the prefix of totals in `memory.stat`.
_CGROUP_FILES = (
    ("memory.max", "memory.current", b""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", b"total_"),
)
_PHYSICAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cgroups_above(controller: str, root: str = "/") -> Iterator[str]:
    """Yield the folders of this process's cgroup and of each above it, in either version."""
    for line in os.fsdecode(kernel_files.read(f"{root}/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = list(filter(None, name.split("/")))
            for depth in range(len(parts), -1, -1):
                yield os.path.join(root, "sys/fs/cgroup", controllers, *parts[:depth])


def total_bytes() -> int:
    return min([_PHYSICAL_BYTES, *(limit for limit, *_ in _limited_cgroups())])


def available_bytes() -> int:
    """Cached files count as available."""
    rooms = [kernel_files.counters("/proc/meminfo")[b"MemAvailable"] * 1024]
    for limit, use, statistics, prefix in _limited_cgroups():
        counted = kernel_files.counters(statistics)
        cached = sum(counted.get(prefix + name, 0) for name in (b"active_file", b"inactive_file"))
        rooms.append(limit - int(kernel_files.read(use) or 0) + cached)
    return max(min(rooms), 0)


def cgroup_limits(root: str = "/") -> Iterator[tuple[int, str, str, bytes]]:
    """Yield each limit above this process, with its two files of use and their prefix."""
    for folder in cgroups_above("memory", root):
        for name, use, prefix in _CGROUP_FILES:
            if (limit := kernel_files.read(f"{folder}/{name}").strip()).isdigit():
                yield int(limit), f"{folder}/{use}", f"{folder}/memory.stat", prefix


@cache
def _limited_cgroups() -> list[tuple[int, str, str, bytes]]:
    return [each for each in cgroup_limits() if each[0] < _PHYSICAL_BYTES]
