"""The time from no daemon to its answer to `status`, with many candidates in its journals.

Real runs have their journals lengthened. A finished run is listed from its stored status, and one
that was cut off has to be replayed.
"""

import statistics
import time
from collections.abc import Iterator

import psutil

from benchmarks.journals import lengthen
from benchmarks.peers.tools.base import Failed, scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import INSTANT_AGENT, SLEEPING_AGENT, Work

_STARTS = 3
_RUN_LENGTH = 1000


def startup(candidates: int) -> Iterator[tuple[str, str]]:
    runs = max(candidates // _RUN_LENGTH, 1)
    yield "Start-up with one stored candidate", _with_finished_runs(1, 1)
    yield (
        f"… with {candidates:,} in {runs} finished runs",
        _with_finished_runs(runs, candidates // runs),
    )
    yield f"… with {candidates:,} in one run that goes on", _with_run_in_progress(candidates)


def _with_finished_runs(runs: int, length: int) -> str:
    with scratch(Ours) as [ours]:
        for _ in range(runs):
            ours.complete(Work(1))
        _lengthen_all(ours, range(2, length + 1))
        # Lengthening voids the stored statuses, which this start restores.
        ours.client.runs()
        return _time_starts(ours, runs * length)


def _with_run_in_progress(length: int) -> str:
    agent = f'[ "$HILLCLIMB_CANDIDATE" = c001 ] || {{ {SLEEPING_AGENT}; }}; {INSTANT_AGENT}'
    with scratch(Ours) as [ours]:
        # The first line is the verifier's, and the second the agent's that sleeps on c002.
        ours.start(Work(2 * length, agent=agent)).wait_for_log(lines=2)
        _lengthen_all(ours, range(3, length + 2))
        return _time_starts(ours, length)


def _lengthen_all(ours: Ours, numbers: range) -> None:
    runs = ours.client.runs()
    ours.close()
    for run in runs:
        # A chain from c001, which passes over a candidate that is still being written.
        lengthen(ours.state, run["run_id"], numbers, lambda n: n - 1 if n - 1 in numbers else 1)


def _time_starts(ours: Ours, expected: int) -> str:
    times_s = []
    for _ in range(_STARTS):
        ours.close()
        began = time.perf_counter()
        ours.client.status()
        times_s.append(time.perf_counter() - began)
    found = sum(run["spent"]["evaluations"] for run in ours.client.runs())
    if found != expected:
        raise Failed(f"the daemon found {found} of {expected} stored candidates")
    memory = psutil.Process(ours.client.daemon_status()["pid"]).memory_info()
    return f"{statistics.median(times_s):.2f} s; the daemon then holds {memory.rss / 1e6:,.0f} MB"
