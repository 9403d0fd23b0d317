"""How busy each CPU has been, for placing leases and for detecting outside load."""

import os
import time
from collections.abc import Collection

from hillclimbd.system import kernel_files

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
# Of the columns of /proc/stat. Those after these are counted in the first two as well.
_COLUMNS, _IDLE, _WAITING_FOR_IO = 8, 3, 4


class CpuTimes:
    """One reading of the kernel's counters."""

    def __init__(self, cpus: Collection[int]) -> None:
        self._at = time.monotonic()
        # By CPU, the ticks that it was busy and idle.
        self._ticks: dict[int, tuple[int, int]] = {}
        for line in kernel_files.read("/proc/stat").splitlines() if cpus else ():
            name, *columns = line.split(None, _COLUMNS + 1)
            if name.startswith(b"cpu") and name[3:] and int(name[3:]) in cpus:
                ticks = list(map(int, columns[:_COLUMNS]))
                idle = ticks[_IDLE] + ticks[_WAITING_FOR_IO]
                self._ticks[int(name[3:])] = sum(ticks) - idle, idle

    def busy_s_since(self) -> dict[int, float]:
        """Busy ticks are sampled and idle time is not, so the lower of two estimates is taken."""
        now = CpuTimes(self._ticks)
        found = {}
        for cpu, (busy, idle) in now._ticks.items():
            busy_before, idle_before = self._ticks[cpu]
            not_idle_s = now._at - self._at - (idle - idle_before) * _TICK_S
            found[cpu] = max(min((busy - busy_before) * _TICK_S, not_idle_s), 0.0)
        return found
