"""The ledger's rules hold after any sequence of requests, cancellations and releases."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from machines import GIB, MACHINES

from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.daemon.scheduler.fair_queue import Owner, Request
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs

KINDS = "lease", "agent", "chore", "generator"
owners = st.builds(Owner, st.sampled_from("ab"), st.sampled_from("xy"), st.sampled_from("12"))
machine_settings = st.fixed_dictionaries(
    {
        "concurrency": st.fixed_dictionaries({"machine_max_agents": st.sampled_from([0, 1, 3])}),
        "cores": st.fixed_dictionaries(
            {"smt": st.sampled_from(["isolate", "share"]), "mix_classes": st.booleans()}
        ),
    }
).map(MachineSettings.model_validate)


class Machine(RuleBasedStateMachine):
    def __init__(self, topology):
        super().__init__()
        self.topology = topology
        self.now = 0.0
        self.requests = []

    @initialize(stated=machine_settings)
    def start(self, stated):
        self.allocator = Allocator(self.topology, stated, self.now)

    @property
    def ledger(self):
        return self.allocator.ledger

    def granted(self, *kinds):
        return [r for r in self.requests if r.kind in kinds and r.granted_at is not None]

    def waiting(self, *kinds):
        return [r for r in self.requests if r.kind in kinds and r.granted_at is None]

    @rule(owner=owners, kind=st.sampled_from(["agent", "agent", "chore", "generator"]))
    def ask_for_floor(self, owner, kind):
        self.add(Request(kind, owner))

    @rule(owner=owners, share=st.sampled_from([0, 0, 0, 0.3, 0.5, 0.8, 1]))
    def ask_for_cores(self, owner, share):
        self.add(Request("lease", owner, Needs(max(round(share * len(self.ledger.cores)), 1))))

    @rule(
        owner=owners,
        memory=st.sampled_from([0, 10, 50]),
        gpus=st.integers(0, 3),
        alone=st.booleans(),
    )
    def ask_for_more_than_cores(self, owner, memory, gpus, alone):
        gpus = min(gpus, len(self.topology.gpus))
        self.add(Request("lease", owner, Needs(1, memory * GIB, gpus, alone)))

    @precondition(lambda self: self.requests)
    @rule(index=st.integers(0, 100))
    def end_or_cancel(self, index):
        self.allocator.remove(self.requests.pop(index % len(self.requests)), self.now)
        self.dispatch()

    @rule(seconds=st.sampled_from([0.01, 1, 1000]))
    def pass_time(self, seconds):
        self.now += seconds

    def add(self, request):
        self.requests.append(request)
        self.allocator.add(request, self.now)
        self.dispatch()

    def dispatch(self):
        for request in self.allocator.dispatch(self.now):
            if request.kind == "lease":
                self.check_placement(request)

    def check_placement(self, lease):
        assert len(lease.cores) == lease.width
        by_class = Counter(core.speed_class for core in self.ledger.cores.values())
        if not self.allocator.settings.cores.mix_classes and lease.width <= max(by_class.values()):
            fastest = min(kind for kind, size in by_class.items() if size >= lease.width)
            assert {core.speed_class for core in lease.cores} == {fastest}
        if len(by_class) == 1 and len({core.node for core in lease.cores}) > 1:
            was_free = [*lease.cores, *(self.ledger.cores[cpu] for cpu in self.ledger.free)]
            assert max(Counter(core.node for core in was_free).values()) < lease.width

    @invariant()
    def no_thread_is_in_two_leases(self):
        leases = [self.allocator.floor, *(r.cores + r.idled for r in self.granted("lease"))]
        held = [thread for lease in leases for core in lease for thread in core.threads]
        assert len(held) == len(set(held))
        free = {
            cpu for cpu, core in self.ledger.cores.items() if set(core.threads).isdisjoint(held)
        }
        assert self.ledger.free == free

    @invariant()
    def memory_and_gpus_are_never_promised_twice(self):
        leases = self.granted("lease")
        assert (
            sum(r.needs.memory_bytes for r in leases) <= self.allocator.memory_and_gpus.memory_bytes
        )
        gpus = [gpu for request in leases for gpu in request.gpus]
        assert len(set(gpus)) == len(gpus) == sum(request.needs.gpus for request in leases)

    @invariant()
    def a_lease_of_the_whole_machine_is_alone(self):
        running = self.granted(*KINDS)
        assert len(running) == 1 or not any(request.needs.alone for request in running)

    @invariant()
    def siblings_stay_together(self):
        if self.allocator.settings.cores.smt == "isolate":
            siblings = {each.cpu: each.threads for each in self.topology.cpus}
            for request in self.granted("lease", "agent", "chore"):
                assert all(core.threads == siblings[core.cpu] for core in request.cores)

    @invariant()
    def agents_are_capped_and_on_the_floor(self):
        guests = self.granted("agent", "chore")
        assert len(self.granted("agent")) <= (self.allocator.max_agents or len(guests))
        assert len(self.allocator.floor) == (self.ledger.floor_size if guests else 0)
        assert all(guest.cores == self.allocator.floor for guest in guests)

    @invariant()
    def nothing_idles_except_to_gather(self):
        leases = self.waiting("lease")
        if any(request.needs != Needs() for request in leases):
            return
        slot_is_free = len(self.granted("agent")) != self.allocator.max_agents
        floor_is_wanted = self.waiting("chore") or (self.waiting("agent") and slot_is_free)
        if leases and not (floor_is_wanted and not self.allocator.floor):
            assert not self.ledger.free & self.ledger.choice(1)
        if floor_is_wanted and not self.allocator.holds_agents_back:
            assert not self.allocator.floor
            assert len(self.ledger.free & self.ledger.floor_choice) < self.ledger.floor_size

    def teardown(self):
        """Whatever still waits gets its turn, and then all is free."""
        while self.requests:
            self.end_or_cancel(self.requests.index(self.granted(*KINDS)[0]))
        if hasattr(self, "allocator"):
            assert self.ledger.free == set(self.ledger.cores)
            assert not any(queue.waiting or queue.held for queue in self.allocator.queues.values())


@pytest.mark.parametrize("name", MACHINES)
def test_rules_hold(name):
    run_state_machine_as_test(
        lambda: Machine(MACHINES[name]), settings=settings(max_examples=40, stateful_step_count=50)
    )
