"""When a long lease waits although it fits, to leave room for runs with short ones.

A lease is never taken away. So a run with a slow verifier would take every core whenever a quick
run is between two requests, and the quick run would then wait out a whole turn each time.
"""

from typing import NamedTuple

from hillclimbd.daemon.scheduler.fair_queue import FairQueue, QuickRun, Request
from hillclimbd.daemon.scheduler.ledger import Ledger


class Left(NamedTuple):
    """What no lease would hold after a grant. It is negative if the request does not fit yet."""

    cores: int
    # If all other leases had ended.
    cores_at_most: int
    gpus: int
    memory_bytes: int


class Room(NamedTuple):
    until: float
    # While a wide lease gathers its cores beside the room, only these users' runs may pass it.
    only_for: set[tuple[str, str]] | None


def runs_to_serve(queue: FairQueue, request: Request, ledger: Ledger, now: float) -> list[QuickRun]:
    """Return runs that can share one room, because each gives it back before another needs it."""
    # A run that needs more than half of the machine has to take turns in any case.
    widest, found = max(len(ledger.cores) // 2, 1), queue.quick_runs(request, now)
    quick = [run for run in found if run.needs.cores <= widest and not run.needs.alone]
    shortest_s = min((run.cycle_s for run in quick), default=0.0)
    return [run for run in quick if run.turn_s <= shortest_s]


def room_taken(
    request: Request, quick: list[QuickRun], left: Left, floor: int, is_first: bool
) -> Room | None:
    """The room is beside the agents' floor, unless that would deny a run its first lease."""
    if min(left.gpus, left.memory_bytes) < 0:
        return None
    width, needs = max(run.needs.cores for run in quick), request.needs
    cores = max(width, floor) if is_first else width + floor
    takes_cores = left.cores + sum(run.held for run in quick) < cores
    takes_more = any(
        (needs.gpus and left.gpus < run.needs.gpus)
        or (needs.memory_bytes and left.memory_bytes < run.needs.memory_bytes)
        for run in quick
        if not run.held
    )
    if not (takes_cores or takes_more):
        return None
    gathers = takes_cores and needs.cores > 1 and cores <= left.cores_at_most
    runs = {(run.owner.user, run.owner.run) for run in quick}
    return Room(max(run.until for run in quick), runs if gathers else None)
