"""Do cores lie idle while verifiers wait for one? The peers lease nothing, so this is ours alone.

Agents keep coming and going, so the floor is gathered and given back while verifiers queue.
"""

import os
import random
import statistics
import time
from collections.abc import Iterator

from benchmarks.peers.options import Options
from benchmarks.peers.row import Row, at_least
from benchmarks.peers.tools.base import Failed, scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import INSTANT_AGENT, INSTANT_VERIFIER, Work
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.replies import Event

_AGENTS = 8
_MEAN_PAUSE_S = 0.02


def leases(options: Options) -> Iterator[Row]:
    if Ours not in options.tools:
        return
    work = Work(
        candidates=1_000_000,
        agents=_AGENTS,
        agent=f"sleep 0.2; {INSTANT_AGENT}",
        verifier=f"sleep 0.5; {INSTANT_VERIFIER}",
        replicates=len(os.sched_getaffinity(0)),
    )
    with scratch(Ours, slots=_AGENTS) as [ours]:
        search = ours.start(work)
        search.wait_for_log()
        ledgers = dict(_ledgers_while_verifiers_wait(ours, options.seconds))
        # Work in flight is in the journal only once it has ended.
        ours.client.stop(search.name, graceful=True)
        ours.client.wait(search.name)
        attempts, replicates = search.events("attempt"), search.events("replicate")
    if not ledgers:
        raise Failed("no verifier ever waited for a core")

    def at_work(moment: float, ledger: Json) -> float:
        floor = ledger["agents"]["floor"] if _running(attempts, moment) else 0
        return (floor + _running(replicates, moment)) / len(ledger["cores"])

    leased = statistics.fmean(
        bool(core["holder"]) for ledger in ledgers.values() for core in ledger["cores"]
    )
    measure = "Share of the cores that is leased while one-core verifiers wait"
    yield Row(measure, {Ours.name: leased}, "{:.1%}", at_least(0.97, "97%"))
    measure = "… whose holder has a process running, with verifiers of half a second"
    yield Row(
        measure, {Ours.name: statistics.fmean(map(at_work, ledgers, ledgers.values()))}, "{:.1%}"
    )


def _ledgers_while_verifiers_wait(ours: Ours, seconds: float) -> Iterator[tuple[float, Json]]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        # Random pauses cannot fall into step with the work.
        time.sleep(random.expovariate(1 / _MEAN_PAUSE_S))
        moment, ledger = time.time(), ours.client.ps()
        if any(each["waits_for"] == "a core" for each in ledger["queue"]):
            yield moment, ledger


def _running(steps: list[Event], moment: float) -> int:
    return sum(each["started_at"] <= moment < each["ended_at"] for each in steps)
