"""Does a score measure the code, or the load?

The solution counts loop turns for one second. The cases alternate, so that a drift in the host's
speed falls on all of them, and a tool's median is divided by its own median alone. That speed can
also jump, which moves neither the ninetieth percentile nor the CPU share: the part of its second in
which the solution had a CPU.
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
_QUIET_SHARE = 0.95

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
    shares = _cpu_shares(alone)
    yield Row("CPU share of a solution that is scored alone", shares, "{:.2f}")
    doubt = "other work shared the machine" if min(shares.values()) < _QUIET_SHARE else None
    for measure, loaded in {
        f"Score under {AGENTS} agents × {REPLICATES} replicates, over the score alone": crowded,
        "The same beside an agent with 8 busy processes": beside_busy,
    }.items():
        medians = _ratios(loaded, alone, 50)
        yield Row(measure, medians, "{:.2f}", at_least(0.97, "0.97"), doubt=doubt)
        yield Row("… at the ninetieth percentiles", _ratios(loaded, alone, 90), "{:.2f}")
        yield Row("… its CPU share", _cpu_shares(loaded), "{:.2f}")


def _ratios(loaded: Samples, alone: Samples, percent: int) -> dict[str, float]:
    def typical(samples: list[Sample]) -> float:
        return percentile((each.score for each in samples), percent)

    return {name: typical(samples) / typical(alone[name]) for name, samples in loaded.items()}


def _cpu_shares(samples: Samples) -> dict[str, float]:
    return {name: statistics.median(s.cpu_share for s in own) for name, own in samples.items()}


def _samples(kind: type[Tool], work: Work, beside: Work | None = None) -> list[Sample]:
    with scratch(kind) as [tool]:
        if beside:
            tool.start(beside).wait_for_log()
        return [Sample(**json.loads(line)) for line in tool.complete(work).logged()]
