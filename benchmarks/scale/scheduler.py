"""The allocator alone, on a simulated machine and a simulated clock.

Each grant is followed by a new request from the same search, so the queue keeps its length. An
event is a request or a release, with the dispatch that follows it, as in the daemon.
"""

import heapq
import itertools
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator

from benchmarks.report import percentile
from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.daemon.scheduler.fair_queue import Owner, Request
from hillclimbd.daemon.scheduler.topology import Core, Topology
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs

_CORES_PER_NODE = 64
_RUNS_PER_USER, _SEARCHES_PER_RUN = 5, 2
_SHORTEST_TURN_S, _LONGEST_TURN_S = 1, 20
# The widths that leases are drawn from. 0 stands for an agent's slot.
_MIXES = {
    "one-core leases": [1],
    "agents and leases of 1 to 16 cores": [0, 0, 1, 1, 1, 1, 2, 2, 4, 16],
}


class Simulation:
    def __init__(self, cores: int, users: int, waiters: int, widths: list[int]) -> None:
        cpus = tuple(Core(cpu, (cpu,), cpu // _CORES_PER_NODE) for cpu in range(cores))
        self.now = 0.0
        self.allocator = Allocator(Topology(cpus, memory_bytes=2**40), MachineSettings(), self.now)
        self.event_times_s: list[float] = []
        self.core_s: Counter[str] = Counter()
        self.idle_core_s = 0.0
        self._random = random.Random(0)
        self._endings: list[tuple[float, Request]] = []

        searches = itertools.product(range(_RUNS_PER_USER), range(_SEARCHES_PER_RUN), range(users))
        owners = [Owner(f"u{user}", f"r{run}", f"s{search}") for run, search, user in searches]
        # As in a real run, all the leases of a search are equally wide.
        lease_widths = [width for width in widths if width]
        needs = {owner: Needs(self._random.choice(lease_widths)) for owner in owners}
        for owner in itertools.islice(itertools.cycle(owners), waiters):
            is_lease = self._random.choice(widths)
            request = Request("lease", owner, needs[owner]) if is_lease else Request("agent", owner)
            self.allocator.add(request, self.now)
        self._start(self.allocator.dispatch(self.now))
        self.event_times_s.clear()

    def end_next_turn(self) -> None:
        ends_at, request = heapq.heappop(self._endings)
        self.idle_core_s += len(self.allocator.ledger.free) * (ends_at - self.now)
        self.now = ends_at
        if request.kind == "lease":
            self.core_s[request.owner.user] += request.width * (ends_at - request.granted_at)
        self._start(self._event(self.allocator.remove, request))

    def _start(self, granted: list[Request]) -> None:
        while granted:
            request = granted.pop()
            turn_s = self._random.uniform(_SHORTEST_TURN_S, _LONGEST_TURN_S)
            heapq.heappush(self._endings, (self.now + turn_s, request))
            successor = Request(request.kind, request.owner, request.needs)
            granted += self._event(self.allocator.add, successor)

    def _event(self, change: Callable[[Request, float], None], request: Request) -> list[Request]:
        began = time.thread_time()
        change(request, self.now)
        granted = self.allocator.dispatch(self.now)
        self.event_times_s.append(time.thread_time() - began)
        return granted


def scheduler(cores: int, users: int, waiters: int, turns: int) -> Iterator[tuple[str, str]]:
    for mix, widths in _MIXES.items():
        simulation = Simulation(cores, users, waiters, widths)
        for _ in range(turns):
            simulation.end_next_turn()
        times_us = [each * 1e6 for each in simulation.event_times_s]
        yield (
            f"CPU time of a scheduler event: {cores} cores, {users} users,"
            f" {waiters:,} waiters, {mix}",
            f"{statistics.fmean(times_us):,.0f} µs on average,"
            f" {percentile(times_us, 99):,.0f} µs at the 99th percentile",
        )
        idle = simulation.idle_core_s / (cores * simulation.now)
        yield "… share of the cores that is leased", f"{1 - idle:.1%}"
        shares = [simulation.core_s[f"u{user}"] for user in range(users)]
        fairness = min(shares) / max(shares)
        yield "… core-seconds of the user with least, over those with most", f"{fairness:.2f}"
        began = time.thread_time()
        for queue in simulation.allocator.queues.values():
            queue.in_order(simulation.now)
        yield "… putting all waiters in order", f"{(time.thread_time() - began) * 1e3:.1f} ms"
