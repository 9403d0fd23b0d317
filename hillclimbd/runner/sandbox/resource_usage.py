"""Measures a program's CPU and memory use and the outside load on its cores; enforces its cap."""

import math
import os
import time
from contextlib import suppress

from hillclimbd.runner.sandbox import disk_usage, process_tree
from hillclimbd.runner.sandbox.messages import Figures, Launch, Shortage
from hillclimbd.runner.sandbox.program import Program
from hillclimbd.system import kernel_files, memory
from hillclimbd.system.cpu_times import CpuTimes

# Samples of the tree come often at first, and then seldom enough to cost the program nothing.
_FIRST_SAMPLE_S, _LONGEST_SAMPLE_S = 0.05, 0.5
# Near a memory cap that no cgroup enforces they come as often as a core could fill the rest.
_BYTES_A_SECOND, _SHORTEST_SAMPLE_S = 1 << 31, 0.02
_LONGEST_UNMEASURED_S = 10.0
_MEMFD_KIB = 1 << 14
# Without a reservation, a program is ended when it grows while less than this share of what it
# holds is left. So the largest is ended first, whoever started it, and none for others' use.
_SHARE_LEFT, _GROWTH = 1 / 8, 1 + 1 / 64
# An unmeasured tree is read again only once the free memory has moved by this share of its room.
_STEADY_SHARE = 1 / 64


class ResourceUsage:
    """A cgroup counts exactly and enforces the cap. Without one, samples of the tree do both."""

    def __init__(self, launch: Launch, tmpfs: int | None = None) -> None:
        self.shortage: Shortage | None = None
        self._tmpfs = tmpfs
        self._measured = launch.measured
        self._gives_way = launch.limited and not launch.memory_reserved
        self._grown_to = 0
        self._left = self._room = self._last_pause_s = 0.0
        self._least_shared_kib = math.inf
        self._cgroup = launch.cgroup
        enforced = self._cgroup and os.path.exists(f"{self._cgroup}/memory.max")
        self._cap = None if enforced else launch.memory_bytes
        self._cores = len(launch.cpus or ()) or 1
        self._runnable_s = self._sampled_s = 0.0
        self._peak_bytes = self._file_bytes = 0
        self._over_cap = False
        # A solution and its scorer have one cgroup in turn.
        self._used_before = self._counter("cpu.stat", b"usage_usec")
        self._kills_before = self._counter("memory.events", b"oom_kill")
        self._own_before_s = time.process_time()
        self._times = CpuTimes(launch.watched)
        is_sampled = launch.measured or launch.limited
        first_s = min(self._pause_s(0, 0, self._cap or math.inf), _FIRST_SAMPLE_S)
        self.next_sample_s = first_s if is_sampled else math.inf

    def sample(self, age_s: float) -> bool:
        """Return whether the program is over its cap."""
        left = memory.available_bytes() if self._gives_way else math.inf
        if not self._measured and abs(left - self._left) < self._room * _STEADY_SHARE:
            self.next_sample_s = age_s + self._last_pause_s
            return False
        self._left = left
        runnable, held_bytes = process_tree.sample()
        self._runnable_s += runnable * (age_s - self._sampled_s)
        self._sampled_s = age_s
        self._peak_bytes = max(self._peak_bytes, held_bytes)
        # Looking through descriptors is slow, so it waits until shared memory has grown.
        machine_kib = kernel_files.counters("/proc/meminfo")[b"Shmem"]
        self._least_shared_kib = min(self._least_shared_kib, machine_kib)
        may_have_memfds = machine_kib > self._least_shared_kib + _MEMFD_KIB
        in_tmpfs = disk_usage.tmpfs_bytes(self._tmpfs) + (_memfd_bytes() if may_have_memfds else 0)
        held_bytes += in_tmpfs
        if has_grown := held_bytes > self._grown_to * _GROWTH:
            self._grown_to = held_bytes
        if held_bytes > (self._cap or math.inf) / 2 or left < held_bytes * _SHARE_LEFT:
            allocated, shared, of_files = process_tree.memory()
            # What it has mapped of those files counts once.
            held_bytes = allocated + max(shared, in_tmpfs)
            self._file_bytes = max(self._file_bytes, of_files)
            self._over_cap |= held_bytes > (self._cap or math.inf)
            if has_grown and left < held_bytes * _SHARE_LEFT:
                blamed = held_bytes > memory.total_bytes() / 2
                self.shortage = Shortage(held_bytes=held_bytes, left_bytes=int(left), blamed=blamed)
        room = min((self._cap or math.inf) - held_bytes, (left - held_bytes * _SHARE_LEFT) / 2)
        self._room, self._last_pause_s = room, self._pause_s(age_s, held_bytes, room)
        self.next_sample_s = age_s + self._last_pause_s
        return self._over_cap or bool(self.shortage)

    def ran_out_of_memory(self, program: Program) -> bool:
        """Ask once the program is gone. Its own peak shows what fell between two samples."""
        if self.shortage:
            return True
        if self._cap:
            # The peak includes mapped files, whose pages come many to a fault.
            unseen_bytes = min(program.largest_bytes - self._file_bytes, program.faulted_bytes)
            return self._over_cap or unseen_bytes > self._cap
        return self._counter("memory.events", b"oom_kill") > self._kills_before

    def figures(self, program: Program, wall_s: float) -> Figures:
        counted_s = (self._counter("cpu.stat", b"usage_usec") - self._used_before) / 1e6
        cpu_s = counted_s or program.cpu_s
        ours_s = cpu_s + time.process_time() - self._own_before_s
        peak = kernel_files.read(f"{self._cgroup}/memory.peak") if self._cgroup else b""
        sampled = self._runnable_s / self._sampled_s if self._sampled_s else None
        return Figures(
            cpu_s=cpu_s,
            cpu_demand=min(cpu_s / wall_s, 1.0) if sampled is None else sampled,
            outside_cpu_s=max(sum(self._times.busy_s_since().values()) - ours_s, 0.0),
            peak_memory_bytes=int(peak or max(self._peak_bytes, program.largest_bytes)),
        )

    def _pause_s(self, age_s: float, held_bytes: int, room: float) -> float:
        usual_s = min(max(age_s / 8, _FIRST_SAMPLE_S), _LONGEST_SAMPLE_S)
        usual_s = usual_s if self._measured else _LONGEST_UNMEASURED_S
        to_fill_s = room / (_BYTES_A_SECOND * self._cores)
        # Counting a large tree's pages takes a while, and that time is the program's.
        shortest_s = max(_SHORTEST_SAMPLE_S, held_bytes / _BYTES_A_SECOND / self._cores / 32)
        return min(usual_s, max(to_fill_s, shortest_s))

    def _counter(self, file: str, name: bytes) -> int:
        return kernel_files.counters(f"{self._cgroup}/{file}").get(name, 0) if self._cgroup else 0


def _memfd_bytes() -> int:
    sizes = {}
    for link, name in process_tree.open_files():
        if name.startswith("/memfd:"):
            with suppress(OSError):
                found = os.stat(link)
                sizes[found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())
