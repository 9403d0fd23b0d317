"""The wall time of the `status` command for a finished search. The tools take turns."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.peers.options import Options
from benchmarks.peers.row import Row, part_of_the_peer
from benchmarks.peers.tools.base import scratch
from benchmarks.peers.work import Work

_CANDIDATES = 10


def status(options: Options) -> Iterator[Row]:
    times_ms = defaultdict(list)
    with scratch(*options.shell_tools) as tools:
        searches = {tool.name: tool.complete(Work(_CANDIDATES)) for tool in tools}
        for _ in range(options.repeats):
            for name, search in searches.items():
                began = time.perf_counter()
                search.status()
                times_ms[name].append((time.perf_counter() - began) * 1e3)
    medians = {name: statistics.median(own) for name, own in times_ms.items()}
    yield Row("`hillclimb status`, whole process", medians, "{:.0f} ms", part_of_the_peer(8))
