"""What searches cost while their agents think. Each is a run of its own, with one agent asleep."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import processes
from benchmarks.peers.options import Options
from benchmarks.peers.row import Row, part_of_the_peer, under
from benchmarks.peers.tools.base import Failed, Tool, scratch
from benchmarks.peers.work import SLEEPING_AGENT, Work

_SETTLING_S = 3


class Rest(NamedTuple):
    pss_mb: float
    core_share: float


def resting(options: Options) -> Iterator[Row]:
    rests = {tool.name: _rest(tool, options) for tool in options.shell_tools}
    yield Row(
        f"Memory (PSS) with {options.searches} searches whose agents sleep",
        {name: each.pss_mb for name, each in rests.items()},
        "{:,.0f} MB",
        part_of_the_peer(6),
    )
    yield Row(
        "Share of a core that all processes use meanwhile",
        {name: each.core_share for name, each in rests.items()},
        "{:.2%}",
        under(0.003, "0.3%"),
    )


def _rest(kind: type[Tool], options: Options) -> Rest:
    with scratch(kind, slots=options.searches) as [tool]:
        searches = [tool.start(Work(1, agent=SLEEPING_AGENT)) for _ in range(options.searches)]
        for search in searches:
            search.wait_for_log()
        time.sleep(_SETTLING_S)
        began, used_s = time.monotonic(), processes.cpu_s()
        time.sleep(options.seconds)
        core_share = (processes.cpu_s() - used_s) / (time.monotonic() - began)
        asleep = sum(each.name() == "sleep" for each in processes.descendants())
        if asleep != options.searches:
            raise Failed(f"{kind.name} has {asleep} agents asleep, and not {options.searches}")
        return Rest(processes.pss_mb(), core_share)
