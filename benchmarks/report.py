"""How benchmarks print their figures."""

import os
import platform
import statistics
from collections.abc import Iterable


def print_head(*columns: str) -> None:
    cpus = len(os.sched_getaffinity(0))
    print(f"{cpus} CPUs, Linux {platform.release()}, Python {platform.python_version()}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def percentile(values: Iterable[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
