"""The time that a cluster adds to a replicate.

A real scheduler and two workers run on this machine, in a network namespace, so there is no
network delay. An instant verifier runs one replicate after another, here and there in turn.
"""

import itertools
import os
import statistics
import subprocess
import sys
from contextlib import closing

from benchmarks.peers.tools.base import scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import Work
from benchmarks.report import percentile, print_head, print_row
from tests.cluster import Dask

ROUNDS, REPLICATES = 5, 100
AIM_MS = 50


def main() -> None:
    with scratch(Ours) as [ours], closing(Dask(sorted(os.sched_getaffinity(0)))) as dask:
        scheduler = dask.scheduler()
        for worker in [dask.worker(scheduler, "other") for _ in range(2)]:
            worker.ready()
        start = [*dask.inside, sys.executable, "-m", "hillclimb_client", "daemon", "start"]
        subprocess.run(start, env=ours.environment, check=True, capture_output=True)
        problem, solution = ours.state.parent / "toy", ours.state.parent / "solution.py"
        Work(1, verifier='echo 1 >"$HILLCLIMB_RESULT"').write_problem(problem)
        solution.write_text("pass\n")

        here = {"paths.runtime_python": sys.executable, "concurrency.parallel_replicates": 1}
        there = here | {"cluster.address": scheduler.address, "cluster.use": "only"}
        cases = {"On local cores": here, "On the cluster": there}
        periods_ms: dict[str, list[float]] = {name: [] for name in cases}
        for _, (name, settings) in itertools.product(range(ROUNDS), cases.items()):
            verified = ours.client.verify(problem, solution, repeat=REPLICATES, settings=settings)
            starts = [each["started_at"] for each in verified["replicates"]]
            periods_ms[name] += [(b - a) * 1e3 for a, b in itertools.pairwise(starts)]

    print_head("From one replicate's start to the next", "Median", "Ninetieth percentile")
    for name, periods in periods_ms.items():
        print_row(name, f"{statistics.median(periods):.1f} ms", f"{percentile(periods, 90):.1f} ms")
    local_ms, remote_ms = map(statistics.median, periods_ms.values())
    verdict = "met" if remote_ms - local_ms < AIM_MS else "missed"
    print(f"\nThe cluster adds {remote_ms - local_ms:.1f} ms. The aim of {AIM_MS} ms is {verdict}.")


if __name__ == "__main__":
    main()
