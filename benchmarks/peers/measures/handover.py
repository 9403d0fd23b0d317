"""How long the only slot stays empty when it passes from one search to another.

Each agent reads the clock as its first act and as its last. A gap runs from the end of one search's
agent to the start of the next agent, when that is the other search's.

A search of hillclimb mostly takes the slot again as soon as its verifier ends, so the other search
gets it seldom, and only within that time. An instant verifier thus gives it its shortest gaps.
"""

import itertools
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.peers.options import Options
from benchmarks.peers.row import Row
from benchmarks.peers.tools.base import Failed, Search, Tool, scratch
from benchmarks.peers.work import INSTANT_AGENT, Work

_STAMP = 'date +%s.%N >>"$BENCH_LOG"'
_AGENT = f"{_STAMP}; {INSTANT_AGENT}; sleep 0.1; exec {_STAMP}"


class Call(NamedTuple):
    started_at: float
    ended_at: float
    search: Search


def handover(options: Options) -> Iterator[Row]:
    pause = f"sleep {options.verifier_ms / 1e3}; " if options.verifier_ms else ""
    work = Work(options.calls, 2, _AGENT, pause + 'echo 1 >"$HILLCLIMB_RESULT"')
    gaps: dict[str, list[float]] = {tool.name: [] for tool in options.shell_tools}
    calls = dict.fromkeys(gaps, 0)
    for tool in options.shell_tools:
        while len(gaps[tool.name]) < options.handovers:
            gaps[tool.name] += _gaps_ms(tool, work)
            calls[tool.name] += 2 * options.calls
    yield Row(
        "From one search's agent ending to another's starting (two searches, one slot)",
        {name: statistics.median(own) for name, own in gaps.items()},
        "{:.1f} ms",
    )
    means = {name: statistics.fmean(own) for name, own in gaps.items()}
    yield Row("… the mean in place of the median", means, "{:.1f} ms")
    counts = {name: len(own) for name, own in gaps.items()}
    yield Row("… such hand-overs", counts, "{}")
    yield Row("… among this many calls", calls, "{}")


def _gaps_ms(kind: type[Tool], work: Work) -> list[float]:
    with scratch(kind, slots=1) as [tool]:
        searches = [tool.start(work) for _ in range(2)]
        for search in searches:
            search.wait()
        for search in searches:
            search.check()
        calls = sorted(call for search in searches for call in _calls(search))
    pairs = list(itertools.pairwise(calls))
    if any(later.started_at < earlier.ended_at for earlier, later in pairs):
        raise Failed(f"{kind.name} ran two agents in one slot")
    gaps = [
        (later.started_at - earlier.ended_at) * 1e3
        for earlier, later in pairs
        if later.search is not earlier.search
    ]
    if len(gaps) < 2:
        raise Failed(f"the searches of {kind.name} never took turns. Raise --calls.")
    # By the last one, a search has finished and no longer competes.
    return gaps[:-1]


def _calls(search: Search) -> list[Call]:
    stamps = list(map(float, search.logged()))
    return [Call(*both, search) for both in zip(stamps[::2], stamps[1::2], strict=True)]
