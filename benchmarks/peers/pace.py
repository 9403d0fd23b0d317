"""The CPU time that each hundred candidates of a search take, and the host's speed meanwhile."""

import itertools
import os
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import processes

HUNDRED = 100
_POLL_S = 0.02
_PROBE_TURNS = 4000


class Hundred(NamedTuple):
    cpu_s: float
    # The mean time of a fixed loop, which shows how slow the host was.
    probe_s: float

    @property
    def steady_cost(self) -> float:
        return self.cpu_s / self.probe_s


@contextmanager
def hundreds_of(tally: Path) -> Iterator[list[Hundred]]:
    """Yield a list that is filled on the way out. Each verifier run adds a byte to `tally`."""
    hundreds: list[Hundred] = []
    ended = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(list, _watch(tally, ended))
        try:
            yield hundreds
        finally:
            ended.set()
        hundreds += watching.result()


def _watch(tally: Path, ended: threading.Event) -> Iterator[Hundred]:
    cpus = itertools.cycle(os.sched_getaffinity(0))
    counted, used_s, probes = 0, processes.cpu_s(), []
    while not ended.is_set():
        ended.wait(_POLL_S)
        probes.append(_probe(next(cpus)))
        count = tally.stat().st_size
        if passed := count // HUNDRED - counted // HUNDRED:
            now_s = processes.cpu_s()
            # The count is seen a little past the hundred.
            cpu_s = (now_s - used_s) * HUNDRED / (count - counted)
            yield from [Hundred(cpu_s, statistics.fmean(probes))] * passed
            counted, used_s, probes = count, now_s, []


def _probe(cpu: int) -> float:
    """A virtual machine's CPUs slow down independently, so each is probed in turn."""
    os.sched_setaffinity(0, [cpu])
    began = time.thread_time()
    sum(turn * turn for turn in range(_PROBE_TURNS))
    return time.thread_time() - began
