"""How quickly `status` answers, at rest and while instant agents and verifiers fill every core."""

import statistics
import time
from collections.abc import Callable, Iterator

from benchmarks.peers.tools.base import Failed, scratch
from benchmarks.peers.tools.ours import Ours, OurSearch
from benchmarks.peers.work import Work
from benchmarks.report import percentile

_AGENTS = 8
_COMMANDS_PER_CALL = 0.1
_PAUSE_S = 0.01


def latency(runs: int, calls: int) -> Iterator[tuple[str, str]]:
    with scratch(Ours, slots=_AGENTS) as [ours]:
        yield from _both_ways("at rest", ours, ours.complete(Work(1)), calls)
        searches = [ours.start(Work(1_000_000, _AGENTS)) for _ in range(runs)]
        for search in searches:
            search.wait_for_log()
        yield from _both_ways(f"beside {runs} runs of {_AGENTS} agents", ours, searches[0], calls)
        if sum(each["state"] == "running" for each in ours.client.runs()) != runs:
            raise Failed("some of the runs that were to load the daemon have ended")


def _both_ways(load: str, ours: Ours, search: OurSearch, calls: int) -> Iterator[tuple[str, str]]:
    yield f"`Client.status` {load}", _time(lambda: ours.client.status(search.name), calls)
    commands = max(round(calls * _COMMANDS_PER_CALL), 2)
    yield "… `hillclimb status`, whole process", _time(search.status, commands)


def _time(ask: Callable[[], object], repeats: int) -> str:
    times_ms = []
    for _ in range(repeats):
        # Back to back, the calls would crowd out the load that they are to wait behind.
        time.sleep(_PAUSE_S)
        began = time.perf_counter()
        ask()
        times_ms.append((time.perf_counter() - began) * 1e3)
    median, slow = statistics.median(times_ms), percentile(times_ms, 99)
    return f"{median:.1f} ms at the median, {slow:.1f} ms at the 99th percentile"
