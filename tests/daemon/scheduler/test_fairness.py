"""Who gets how much, on a simulated clock."""

import heapq
import itertools
import random
from collections import Counter

import pytest
from machines import GIB, MACHINES, machine

from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.daemon.scheduler.fair_queue import Owner, Request
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs

ONE_SLOT = {"concurrency": {"machine_max_agents": 1}}


class Simulation:
    """Workers that ask, hold for a while, rest a moment and ask again."""

    def __init__(self, topology, **stated):
        self.allocator = Allocator(topology, MachineSettings.model_validate(stated), 0)
        self.now = 0.0
        self.grants = []
        self._agenda = []
        self._order = itertools.count()
        self._on_grant = {}
        self._timers = {None}
        self._rng = random.Random(0)

    def workers(self, count, owner, kind="lease", width=1, hold_s=1.0, **more):
        def ask():
            request = Request(kind, Owner(*owner), Needs(width, **more))
            self._on_grant[request] = hold
            self.allocator.add(request, self.now)

        def hold(request):
            seconds = hold_s * self._rng.uniform(0.95, 1.05)
            self.grants.append((request, seconds))
            self._after(seconds, lambda: self.allocator.remove(request, self.now))
            self._after(seconds + 0.001, ask)

        for _ in range(count):
            self._after(0, ask)

    def jobs(self, count, owner, call_s, verifier_s, slot="generator", **needs):
        """A search's jobs, which each call an agent and then run a verifier, again and again."""
        owner, needs = Owner(*owner), Needs(**needs)
        self.allocator.queues["lease"].expect(owner, needs, self.now)

        def ask(request, seconds, then):
            def hold(_):
                self.grants.append((request, held_s := seconds * self._rng.uniform(0.95, 1.05)))
                self._after(held_s, lambda: self.allocator.remove(request, self.now))
                self._after(held_s + 0.001, then)

            self._on_grant[request] = hold
            self.allocator.add(request, self.now)

        def call():
            ask(Request(slot, owner), call_s, verify)

        def verify():
            ask(Request("lease", owner, needs), verifier_s, call)

        for _ in range(count):
            self._after(0, call)

    def leases(self, run):
        return sum(each.kind == "lease" and each.owner.run == run for each, _ in self.grants)

    def run(self, seconds):
        """Return each user's share of the resource-seconds that were granted meanwhile."""
        self.grants.clear()
        end = self.now + seconds
        while self._agenda[0][0] < end:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
            for request in self.allocator.dispatch(self.now):
                self._on_grant.pop(request)(request)
            if (due := min(self.allocator.put_off.values(), default=None)) not in self._timers:
                self._timers.add(due)
                self._after(due - self.now + 0.001, lambda: None)
        return self.shares(lambda request: request.owner.user)

    def shares(self, key):
        used = Counter()
        for request, seconds in self.grants:
            used[key(request)] += seconds * request.width
        return {name: amount / used.total() for name, amount in used.items()}

    def _after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))


def about(**shares):
    return pytest.approx(shares, abs=0.03)


@pytest.mark.parametrize("kind", ["agent", "lease"])
def test_ten_runs_get_no_more_than_one(kind):
    simulation = Simulation(machine(4), **ONE_SLOT)
    for run in range(10):
        simulation.workers(4, ("a", str(run), "s"), kind)
    simulation.workers(4, ("b", "only", "s"), kind)
    assert simulation.run(200) == about(a=0.5, b=0.5)


def test_shares_are_of_seconds_not_of_turns():
    simulation = Simulation(machine(4), **ONE_SLOT)
    simulation.workers(2, ("a", "r", "s"), "agent", hold_s=10)
    simulation.workers(2, ("b", "r", "s"), "agent", hold_s=1)
    assert simulation.run(2000) == about(a=0.5, b=0.5)


def test_weights():
    simulation = Simulation(machine(8), users={"a": {"weight": 3}})
    simulation.workers(10, ("a", "r", "s"))
    simulation.workers(10, ("b", "r", "s"))
    assert simulation.run(200) == about(a=0.75, b=0.25)


def test_runs_then_searches_split_a_users_share():
    simulation = Simulation(machine(8))
    for owner in ("a", "one", "p"), ("a", "two", "q"), ("a", "two", "r"):
        simulation.workers(10, owner)
    simulation.run(200)
    assert simulation.shares(lambda request: request.owner.search) == about(p=0.5, q=0.25, r=0.25)


@pytest.mark.parametrize("present_with", [0, 1])
def test_absence_earns_no_credit(present_with):
    simulation = Simulation(machine(8))
    simulation.workers(10, ("a", "r", "s"))
    simulation.workers(present_with, ("b", "r", "s"))
    simulation.run(500)
    simulation.workers(10, ("b", "r", "s"))
    assert simulation.run(50) == about(a=0.5, b=0.5)


def test_a_capped_user_gives_a_newcomer_no_credit():
    simulation = Simulation(machine(9), users={"capped": {"max_cores": 1}})
    simulation.workers(10, ("capped", "r", "s"))
    simulation.workers(10, ("a", "r", "s"))
    simulation.run(500)
    simulation.workers(10, ("b", "r", "s"))
    assert simulation.run(50) == about(capped=1 / 9, a=4 / 9, b=4 / 9)


def test_level_searches_alternate():
    simulation = Simulation(machine(4), **ONE_SLOT)
    simulation.workers(3, ("a", "r", "s1"), "agent")
    simulation.workers(3, ("a", "r", "s2"), "agent")
    simulation.run(40)
    assert [request.owner.search for request, _ in simulation.grants[:30]] == ["s1", "s2"] * 15


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("wide_user", ["a", "b"])
def test_neither_wide_nor_narrow_nor_agents_starve(name, wide_user):
    simulation = Simulation(MACHINES[name], concurrency={"machine_max_agents": 2})
    cores = len(simulation.allocator.ledger.cores)
    simulation.workers(cores + 2, ("a", "narrow", "s"))
    simulation.workers(4, ("a", "agents", "s"), "agent")
    simulation.workers(2, (wide_user, "wide", "s"), width=cores)
    for _ in range(3):
        simulation.run(15)
        assert {request.owner.run for request, _ in simulation.grants} == {
            "narrow",
            "agents",
            "wide",
        }


def test_a_users_cap_holds_and_does_not_starve_their_wide_lease():
    simulation = Simulation(machine(8), users={"a": {"max_cores": 2}})
    simulation.workers(4, ("a", "narrow", "s"))
    simulation.workers(1, ("a", "wide", "s"), width=2)
    simulation.workers(8, ("b", "r", "s"))
    assert simulation.run(200)["a"] <= 0.26
    assert simulation.shares(lambda request: request.owner.run)["wide"] > 0.08


def test_a_lease_that_needs_the_floor_holds_agents_back_while_narrow_ones_go_on():
    allocator = Allocator(machine(4), MachineSettings(), 0)

    def ask(kind, search, width=1):
        allocator.add(request := Request(kind, Owner("a", "r", search), Needs(width)), 0)
        return request, allocator.dispatch(0)

    running, _ = ask("agent", "s1")
    wide, granted = ask("lease", "s2", width=4)
    assert granted == []
    held_back, granted = ask("agent", "s1")
    assert granted == []
    narrow, granted = ask("lease", "s3")
    assert granted == [narrow]

    allocator.remove(running, 0)
    late, granted = ask("lease", "s3")
    assert granted == []
    allocator.remove(narrow, 0)
    assert allocator.dispatch(0) == [wide]
    allocator.remove(wide, 0)
    assert allocator.dispatch(0) == [held_back, late]


def test_new_settings_respect_live_leases():
    topology = machine(2, threads=2)
    allocator = Allocator(topology, MachineSettings(), 0)
    requests = [Request("lease", Owner("a", "r", "s")) for _ in range(4)]
    for request in requests:
        allocator.add(request, 0)
    first, _ = allocator.dispatch(0)

    allocator.configure(topology, MachineSettings.model_validate({"cores": {"smt": "share"}}), 0)
    assert allocator.dispatch(0) == []
    allocator.remove(first, 0)
    assert {r.cores[0].cpu for r in allocator.dispatch(0)} == set(first.cores[0].threads)


def test_a_user_of_many_cores_still_gets_turns_on_the_only_gpu():
    simulation = Simulation(machine(16, gpus=1))
    simulation.workers(30, ("a", "cpu", "s"))
    simulation.workers(2, ("a", "gpu", "s"), gpus=1)
    simulation.workers(10, ("b", "gpu", "s"), gpus=1)
    simulation.run(500)
    on_gpu = Counter(request.owner.user for request, _ in simulation.grants if request.gpus)
    assert min(on_gpu["a"], on_gpu["b"]) > 5
    assert on_gpu.total() > 450


def test_small_reservations_do_not_starve_a_large_one_and_others_go_on():
    simulation = Simulation(machine(8), memory={"limit": 8 * GIB})
    simulation.workers(8, ("a", "small", "s"), memory_bytes=3 * GIB)
    simulation.workers(1, ("b", "large", "s"), memory_bytes=8 * GIB)
    simulation.workers(8, ("c", "none", "s"))
    simulation.run(300)
    turns = Counter(request.owner.user for request, _ in simulation.grants)
    assert turns["b"] > 50
    assert turns.total() > 0.95 * 8 * 300


@pytest.mark.parametrize("kind", ["agent", "generator", "lease"])
def test_leases_of_the_whole_machine_take_turns_with_all_other_work(kind):
    simulation = Simulation(machine(8))
    simulation.workers(5, ("a", "timed", "s"), alone=True)
    simulation.workers(5, ("b", "other", "s"), kind=kind)
    simulation.run(300)
    turns = Counter(request.owner.user for request, _ in simulation.grants)
    assert min(turns["a"], turns["b"]) > 50


def beside_each_other(topology, slot, jobs, quick=(), slow=()):
    """Return what a quick run and a slow one each score together, over what they do alone."""

    def leases(*runs):
        simulation = Simulation(topology, concurrency={"machine_max_agents": 0})
        for name, count, verifier_s, needs in runs:
            simulation.jobs(count, (name, name, "s"), 5, verifier_s, slot, **dict(needs))
        simulation.run(1200)
        return [simulation.leases(name) for name, *_ in runs]

    both = ("quick", jobs, 0.1, quick), ("slow", 2 * len(topology.threads), 60, slow)
    return [together / leases(run)[0] for together, run in zip(leases(*both), both, strict=True)]


@pytest.mark.parametrize("slot", ["agent", "generator"])
@pytest.mark.parametrize("jobs", [1, 3, 10])
@pytest.mark.parametrize("cores", [2, 8])
def test_a_slow_verifier_leaves_room_for_a_quick_one(cores, jobs, slot):
    quick, slow = beside_each_other(machine(cores), slot, jobs)
    assert quick > 0.7
    assert slow > 0.45


@pytest.mark.parametrize("needs", [{"gpus": 1}, {"memory_bytes": 24 * GIB}])
def test_the_room_includes_memory_and_gpus(needs):
    quick, slow = beside_each_other(machine(8, gpus=2), "generator", 3, needs, needs)
    assert quick > 0.7
    assert slow > 0.45


@pytest.mark.parametrize(("cores", "needs"), [(1, {}), (2, {"cores": 2}), (8, {"alone": True})])
def test_runs_that_cannot_both_have_room_get_half_of_the_time_each(cores, needs):
    shares = beside_each_other(machine(cores), "generator", 3, slow=needs)
    assert shares == pytest.approx([0.5, 0.5], abs=0.06)


def test_no_room_is_kept_for_a_run_that_seldom_asks():
    simulation = Simulation(machine(2))
    simulation.jobs(4, ("a", "busy", "s"), call_s=1, verifier_s=10)
    simulation.jobs(1, ("a", "seldom", "s"), call_s=300, verifier_s=0.1)
    simulation.run(700)
    simulation.run(3000)
    assert simulation.leases("busy") > 0.99 * 2 * 3000 / 10


def test_a_wide_lease_gathers_its_cores_beside_the_room():
    simulation = Simulation(machine(8))
    simulation.jobs(8, ("a", "narrow", "s"), 5, 60)
    simulation.jobs(8, ("a", "wide", "s"), 5, 47, cores=2)
    simulation.jobs(1, ("a", "quick", "s"), 5, 0.1)
    simulation.run(6000)
    assert simulation.leases("quick") > 0.9 * 6000 / 5.1
    assert simulation.leases("wide") * 2 * 47 == pytest.approx(
        simulation.leases("narrow") * 60, 0.1
    )


def test_a_runs_first_lease_is_never_put_off():
    simulation = Simulation(machine(1))
    for run in "one", "two":
        simulation.jobs(1, ("a", run, "s"), call_s=1, verifier_s=1)
    simulation.run(4)
    assert min(simulation.leases("one"), simulation.leases("two")) >= 1


def test_many_slow_runs_leave_room_too():
    simulation = Simulation(machine(8))
    for number in range(20):
        simulation.jobs(2, ("a", f"slow{number}", "s"), 5, 60)
    simulation.jobs(1, ("a", "quick", "s"), 5, 0.1)
    simulation.run(2400)
    assert simulation.leases("quick") > 0.7 * 2400 / 5.1
    assert min(simulation.leases(f"slow{number}") for number in range(20)) > 0.8 * 7 * 40 / 20
