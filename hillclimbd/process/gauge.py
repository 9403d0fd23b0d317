"""What a program uses, and what other processes take of its cores meanwhile."""

import math
import os
import time

from hillclimbd.cpu_times import CpuTimes
from hillclimbd.process import tree
from hillclimbd.process.messages import Figures, Launch
from hillclimbd.process.program import Program

# Samples of the tree come often at first, and then seldom enough to cost the program nothing.
_FIRST_SAMPLE_S, _LONGEST_SAMPLE_S = 0.05, 0.5
# Near a memory cap that no cgroup enforces they come as often as a core could fill the rest.
_BYTES_A_SECOND, _SHORTEST_SAMPLE_S = 1 << 31, 0.02


class Gauge:
    """A cgroup counts exactly and enforces the cap. Without one, samples of the tree do both."""

    def __init__(self, launch: Launch) -> None:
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
        self.next_sample_s = self._pause_s(0, 0) if launch.measured else math.inf

    def sample(self, age_s: float) -> bool:
        """Return whether the program is over its cap."""
        runnable, held_bytes = tree.sample()
        self._runnable_s += runnable * (age_s - self._sampled_s)
        self._sampled_s = age_s
        self._peak_bytes = max(self._peak_bytes, held_bytes)
        if self._cap and held_bytes > self._cap // 2:
            held_bytes, of_files = tree.memory()
            self._file_bytes = max(self._file_bytes, of_files)
            self._over_cap |= held_bytes > self._cap
        self.next_sample_s = age_s + self._pause_s(age_s, held_bytes)
        return self._over_cap

    def ran_out_of_memory(self, program: Program) -> bool:
        """Ask once the program is gone. Its own peak shows what fell between two samples."""
        if self._cap:
            # The peak includes mapped files, whose pages come many to a fault.
            unseen_bytes = min(program.largest_bytes - self._file_bytes, program.faulted_bytes)
            return self._over_cap or unseen_bytes > self._cap
        return self._counter("memory.events", b"oom_kill") > self._kills_before

    def figures(self, program: Program, wall_s: float) -> Figures:
        counted_s = (self._counter("cpu.stat", b"usage_usec") - self._used_before) / 1e6
        cpu_s = counted_s or program.cpu_s
        ours_s = cpu_s + time.process_time() - self._own_before_s
        peak = tree.read(f"{self._cgroup}/memory.peak") if self._cgroup else b""
        sampled = self._runnable_s / self._sampled_s if self._sampled_s else None
        return Figures(
            cpu_s=cpu_s,
            cpu_demand=min(cpu_s / wall_s, 1.0) if sampled is None else sampled,
            outside_cpu_s=max(sum(self._times.busy_s_since().values()) - ours_s, 0.0),
            peak_memory_bytes=int(peak or max(self._peak_bytes, program.largest_bytes)),
        )

    def _pause_s(self, age_s: float, held_bytes: int) -> float:
        usual_s = min(max(age_s / 8, _FIRST_SAMPLE_S), _LONGEST_SAMPLE_S)
        if not self._cap:
            return usual_s
        to_fill_s = (self._cap - held_bytes) / (_BYTES_A_SECOND * self._cores)
        # Counting a large tree's pages takes a while, and that time is the program's.
        shortest_s = max(_SHORTEST_SAMPLE_S, held_bytes / _BYTES_A_SECOND / 4)
        return min(usual_s, max(to_fill_s, shortest_s))

    def _counter(self, file: str, name: bytes) -> int:
        return tree.counters(f"{self._cgroup}/{file}").get(name, 0) if self._cgroup else 0
