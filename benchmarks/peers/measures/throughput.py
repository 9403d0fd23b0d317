"""What a candidate costs when its agent and its verifier cost next to nothing.

A search is timed from its first command to its end, so a tool's start-up is included. The CPU time
is that of every process, the shells of agents and verifiers among them.
"""

import math
import statistics
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from benchmarks import processes
from benchmarks.peers.options import Options
from benchmarks.peers.pace import HUNDRED, Hundred, hundreds_of
from benchmarks.peers.row import Row, at_most, part_of_the_peer, times_the_peer
from benchmarks.peers.tools.base import Tool, scratch
from benchmarks.peers.work import Work

AGENTS = 8


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    hundreds: list[Hundred]


def throughput(options: Options) -> Iterator[Row]:
    size = options.candidates
    costs = {tool.name: _cost(tool, size) for tool in options.tools}
    rates = {name: size / cost.wall_s for name, cost in costs.items()}
    cpu_ms = {name: cost.cpu_s / size * 1e3 for name, cost in costs.items()}
    measure = f"Candidates a second: {size:,} with an instant agent and verifier, {AGENTS} agents"
    yield Row(measure, rates, "{:.1f}", times_the_peer(15))
    yield Row("CPU time per candidate in that run", cpu_ms, "{:.1f} ms", at_most(15, "15 ms"))
    if "openevolve" in costs:
        measure = "The same beside OpenEvolve, which starts no process"
        yield Row(measure, cpu_ms, "{:.1f} ms", part_of_the_peer(2), peer="openevolve")


def growth(options: Options) -> Iterator[Row]:
    sizes = {"ours": options.long_candidates, "hillclimb": options.candidates}
    if any(sizes[tool.name] < 3 * HUNDRED for tool in options.shell_tools):
        raise SystemExit(f"growth needs searches of {3 * HUNDRED} candidates or more.")
    # The first hundred hold the start-up.
    series = {tool.name: _cost(tool, sizes[tool.name]).hundreds[1:] for tool in options.shell_tools}
    lengths = ", ".join(f"{name} at {sizes[name]:,}" for name in series)
    yield Row(
        f"Cost of the last hundred candidates over the second hundred ({lengths})",
        {name: each[-1].steady_cost / each[0].steady_cost for name, each in series.items()},
        "{:.2f}",
        at_most(1.2, "1.2"),
    )
    yield Row(
        "… not corrected for the host's speed",
        {name: each[-1].cpu_s / each[0].cpu_s for name, each in series.items()},
        "{:.2f}",
    )
    yield Row(
        "… by the median hundred of the last tenth and of the first",
        {name: _growth_by_tenths(each) for name, each in series.items()},
        "{:.2f}",
    )


def _growth_by_tenths(hundreds: list[Hundred]) -> float:
    costs, tenth = [each.steady_cost for each in hundreds], math.ceil(len(hundreds) / 10)
    return statistics.median(costs[-tenth:]) / statistics.median(costs[:tenth])


@cache
def _cost(kind: type[Tool], candidates: int) -> Cost:
    with scratch(kind, slots=AGENTS) as [tool]:
        began, used_s = time.perf_counter(), processes.cpu_s()
        search = tool.start(Work(candidates, AGENTS))
        with hundreds_of(search.log) as hundreds:
            search.wait()
        cost = Cost(time.perf_counter() - began, processes.cpu_s() - used_s, hundreds)
        search.check()
        return cost
