"""Does a score measure the code, or the load?

The solution counts loop turns for one second. The cases alternate, so that a drift in the host's
speed falls on all of them, and a tool's scores are divided by its own median score alone. That
speed can also jump, so the solution reports how much of its second it had a CPU, too.
"""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.peers.options import Options
from benchmarks.peers.row import Row, at_least
from benchmarks.peers.tools.base import Tool, scratch
from benchmarks.peers.work import INSTANT_AGENT, Work
from benchmarks.report import percentile

AGENTS, REPLICATES = 6, 3

_AGENT = f"""\
{INSTANT_AGENT}
cat >>solution.py <<END
import json, time
turns, used, end = 0, time.process_time(), time.perf_counter() + 1
while time.perf_counter() < end:
    turns += 1
print(json.dumps(dict(score=turns, cpu_share=time.process_time() - used)))
END
"""
_VERIFIER = '"$HILLCLIMB_PYTHON" "$HILLCLIMB_SOLUTION" | tee -a "$BENCH_LOG" >"$HILLCLIMB_RESULT"'
_BUSY_AGENT = 'for n in 1 2 3 4 5 6 7 8; do (while :; do :; done) & done; echo >>"$BENCH_LOG"; wait'

_ALONE = Work(3, 1, _AGENT, _VERIFIER, REPLICATES, replicates_at_once=1)
_CROWD = Work(AGENTS, AGENTS, _AGENT, _VERIFIER, REPLICATES)


class Sample(NamedTuple):
    score: float
    cpu_share: float


Samples = dict[str, list[Sample]]


def score(options: Options) -> Iterator[Row]:
    alone, crowded, beside_busy = (defaultdict(list) for _ in range(3))
    for _ in range(options.rounds):
        for tool in options.shell_tools:
            crowded[tool.name] += _samples(tool, _CROWD)
            alone[tool.name] += _samples(tool, _ALONE)
            beside_busy[tool.name] += _samples(tool, _CROWD, beside=Work(1, agent=_BUSY_AGENT))
    load = f"{AGENTS} agents × {REPLICATES} replicates"
    yield from _rows(f"Score under {load}, over the score alone", crowded, alone)
    yield from _rows("The same, beside an agent with 8 busy processes", beside_busy, alone)
    yield Row(
        "Score alone: the tenth percentile over the median", _ratios(alone, alone, 10), "{:.2f}"
    )
    yield Row("Its CPU share", _cpu_shares(alone), "{:.2f}")


def _rows(measure: str, loaded: Samples, alone: Samples) -> Iterator[Row]:
    yield Row(measure, _ratios(loaded, alone, 50), "{:.2f}", at_least(0.97, "0.97"))
    yield Row("Its CPU share", _cpu_shares(loaded), "{:.2f}")


def _ratios(loaded: Samples, alone: Samples, percent: int) -> dict[str, float]:
    return {
        name: percentile((each.score for each in samples), percent)
        / statistics.median(each.score for each in alone[name])
        for name, samples in loaded.items()
    }


def _cpu_shares(samples: Samples) -> dict[str, float]:
    return {name: statistics.median(s.cpu_share for s in own) for name, own in samples.items()}


def _samples(kind: type[Tool], work: Work, beside: Work | None = None) -> list[Sample]:
    with scratch(kind) as [tool]:
        if beside:
            tool.start(beside).wait_for_log()
        return [Sample(**json.loads(line)) for line in tool.complete(work).logged()]
