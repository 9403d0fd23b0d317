"""The rules that grant slots, leases and the agents' floor. It has no clock and does no I/O."""

import itertools
import math
from collections.abc import Sequence, Set

from hillclimb_client.protocol.wording import count, size
from hillclimbd.daemon.scheduler import kept_room
from hillclimbd.daemon.scheduler.fair_queue import FairQueue, Request
from hillclimbd.daemon.scheduler.ledger import Ledger
from hillclimbd.daemon.scheduler.memory_and_gpus import MemoryAndGpus
from hillclimbd.daemon.scheduler.other_daemons import Claimant, Neighbours, Reservation
from hillclimbd.daemon.scheduler.topology import Core, Resources, Topology, threads_of
from hillclimbd.model.machine import MachineSettings, UserPolicy
from hillclimbd.model.settings import Needs

_NO_POLICY = UserPolicy()
_NO_NEIGHBOURS = Neighbours()

_CHORES_FOR_EACH_USER = 4


class Allocator:
    """Grants slots and leases. After any change, `dispatch` returns the requests that may start."""

    def __init__(
        self,
        topology: Topology,
        settings: MachineSettings,
        now: float,
        claims: Claimant | None = None,
    ) -> None:
        """Without `claims`, it has the machine to itself."""
        self._claims = claims
        self.queues = {kind: FairQueue() for kind in ("agent", "chore", "generator", "lease")}
        self.leases: set[Request] = set()
        self.floor: tuple[Core, ...] = ()
        # The agents and chores that run on the floor.
        self._on_floor: set[Request] = set()
        # Leases whose turn has come, and when. They keep it until granted, or they could starve.
        self._turns: dict[Request, float] = {}
        self._floor_turn = math.inf
        # What the last `dispatch` left waiting for other daemons. None stands for the floor.
        self.reservations: dict[Request | None, Reservation] = {}
        # What it passed over to keep room for quicker runs, and until when at the latest.
        self.put_off: dict[Request, float] = {}
        self.admits_agents = True
        self.configure(topology, settings, now)

    def configure(self, topology: Topology, settings: MachineSettings, now: float) -> None:
        """Apply settings to future grants. Bad ones raise and change nothing."""
        leased = [*self.floor, *(c for each in self.leases for c in (*each.cores, *each.idled))]
        ledger = Ledger(topology, settings.cores, leased)
        self.ledger, self.memory_and_gpus = ledger, MemoryAndGpus(topology, settings, self.leases)
        self.settings = settings
        self._all_threads = topology.threads
        stated = settings.concurrency.machine_max_agents
        default = min(max(topology.usable_cpus(settings.cores) - 2, 1), 8)
        self.max_agents = default if stated is None else stated or None
        self._floor_is_stale = bool(self.floor) and (
            len(self.floor) != self.ledger.floor_size
            or any(self.ledger.cores.get(core.cpu) != core for core in self.floor)
        )
        self._turns.clear()
        for queue in self.queues.values():
            queue.set_weights(lambda user: self.policy(user).weight, now)

    def policy(self, user: str) -> UserPolicy:
        return self.settings.users.get(user, _NO_POLICY)

    def why_impossible(self, user: str, needs: Needs, for_exec: bool = False) -> str | None:
        """Say why a lease can never be granted, as opposed to not yet, and what to do."""
        cores, cap, pool = len(self.ledger.cores), self.policy(user).max_cores, self.memory_and_gpus
        capped = f"users.{user}.max_cores allows only {cap}"
        if needs.cores > min(cores, cap or cores):
            cause = f"the daemon has only {cores} to lease" if needs.cores > cores else capped
            return _too_much("cpus", f"{needs.cores} cores at once", cause, for_exec)
        if needs.memory_bytes > pool.memory_bytes:
            cause = f"memory.limit allows only {size(pool.memory_bytes)}"
            return _too_much("memory", size(needs.memory_bytes), cause, for_exec)
        if needs.gpus > len(pool.gpus):
            cause = f"the daemon has {len(pool.gpus)}, from nvidia-smi or gpus.devices"
            return _too_much("gpus", count(needs.gpus, "GPU"), cause, for_exec)
        if needs.gpus > (usable := len(pool.usable_gpus(needs))):
            return (
                f"{'--gpus' if for_exec else '--solution-gpus'} asks for"
                f" {count(needs.gpus, 'GPU')}, but CUDA_VISIBLE_DEVICES names"
                f" {f'only {usable}' if usable else 'none'} of those that the daemon leases"
                f" ({', '.join(pool.gpus)}). Name enough of them there, or unset it."
            )
        if needs.alone and cap and cap < cores:
            return (
                f"evaluation.isolation: machine takes all {cores} cores, but {capped}. Remove it"
                " from problem.yaml, or raise that limit in hillclimbd.yaml."
            )
        return None

    def beside_floor(self, width: int) -> int:
        """Return how many cores leases of this width have while agents run."""
        choice = self.ledger.choice(width)
        if self.floor:
            return len(choice) - sum(core.cpu in choice for core in self.floor)
        return len(choice) - min(self.ledger.floor_size, len(choice & self.ledger.floor_choice))

    def add(self, request: Request, now: float) -> None:
        # A lease is charged for the resource of which it takes the largest share.
        share = self.memory_and_gpus.largest_share(request.needs)
        request.charge = max(self._span(request), share * len(self.ledger.cores))
        self.queues[request.kind].add(request, now)

    def restore(self, lease: Request, now: float) -> None:
        """Take over a lease with the cores and GPUs that an earlier daemon gave it."""
        self.add(lease, now)
        self.queues["lease"].grant(lease, now)
        self.ledger.hold(lease.cores)
        self.memory_and_gpus.hold(lease)
        self.leases.add(lease)
        lease.claimed = threads_of(lease.cores) | self.memory_and_gpus.ids_of(lease.gpus)

    def remove(self, request: Request, now: float) -> None:
        """Withdraw a request that waits, or release one that was granted."""
        if request.granted_at is None:
            self.queues[request.kind].withdraw(request, now)
            self._turns.pop(request, None)
            return
        self.queues[request.kind].release(request, now)
        if request.kind == "lease":
            self.leases.remove(request)
            self.ledger.give_back((*request.cores, *request.idled))
            self.memory_and_gpus.give_back(request)
        else:
            self._on_floor.discard(request)

    def dispatch(self, now: float) -> list[Request]:
        granted = []
        while request := self._grant_generator(now) or self._grant_one(now):
            self.queues[request.kind].grant(request, now)
            granted.append(request)
        return granted

    @property
    def neighbours(self) -> Neighbours:
        return self._claims.neighbours if self._claims else _NO_NEIGHBOURS

    @property
    def claimed(self) -> Resources:
        return threads_of(self.floor).union(*(each.claimed for each in self.leases))

    @property
    def floor_is_wanted_elsewhere(self) -> bool:
        return self.neighbours.wait_for_floor(self.floor, self._floor_turn)

    def is_contested(self, resources: Resources) -> bool:
        """Return whether other daemons hold or wait for any of these."""
        return not resources.isdisjoint(self.neighbours.closed_to(math.inf, for_floor=True))

    def threads_for(self, request: Request) -> Resources:
        """Return all the hardware threads that it may get."""
        if request.kind != "lease":
            return self.ledger.threads_of(self.ledger.floor_choice)
        if request.needs.alone:
            return self._all_threads
        return self.ledger.threads_of(self.ledger.choice(request.width))

    def open_gpus(self, request: Request, among: Sequence[str]) -> list[str]:
        """Return as many of these as it needs, or all that it can have now."""
        usable, closed = self.memory_and_gpus.usable_gpus(request.needs), self._closed_to(request)
        free = (gpu for gpu in among if not self.memory_and_gpus.ids_of([gpu]) & closed)
        return [gpu for gpu in free if gpu in usable][: request.needs.gpus]

    @property
    def holds_agents_back(self) -> bool:
        return any(map(self._needs_floor, self._turns))

    def slot_is_free(self, user: str) -> bool:
        cap = self.policy(user).max_agents
        return self._machine_has_slot and (cap is None or self.queues["agent"].held_by(user) < cap)

    @property
    def _machine_has_slot(self) -> bool:
        used = self.queues["agent"].held
        return self.admits_agents and (self.max_agents is None or used < self.max_agents)

    def _grant_generator(self, now: float) -> Request | None:
        queue, limit = self.queues["generator"], self.settings.concurrency.machine_max_generators
        if not queue.waiting or not self.admits_agents or 0 < limit <= queue.held:
            return None
        if any(each.needs.alone for each in (*self._turns, *self.leases)):
            return None
        return queue.first_below_cap(lambda user: self.policy(user).max_generators, now)

    def _grant_one(self, now: float) -> Request | None:
        self.reservations.clear()
        self.put_off.clear()
        job = None if self.holds_agents_back else self._next_for_floor(now)
        if not job:
            self._floor_turn = math.inf
        floor_ends = self._floor_is_stale or self.floor_is_wanted_elsewhere
        if self.floor and not self._on_floor and (job is None or floor_ends):
            self.ledger.give_back(self.floor)
            self.floor, self._floor_is_stale, floor_ends = (), False, False
        if job and not self.floor:
            self._floor_turn = min(self._floor_turn, now)
            yields = self._floor_yields(job, now)
            if yields and (lease := self._grant_lease(now, floor_waits=False)):
                return lease
            if not self._take_floor(job):
                return self._grant_lease(now, floor_waits=True)
        if job and not floor_ends:
            job.cores = self.floor
            self._on_floor.add(job)
            return job
        return self._grant_lease(now, floor_waits=False)

    def _floor_yields(self, job: Request, now: float) -> bool:
        """Short leases go first, if the floor would take their last cores for a whole call."""
        leases, ledger = self.queues["lease"], self.ledger
        if not (first := next(leases.heads(now), None)):
            return False
        delay_s = now - self._floor_turn + (leases.typical_turn_s(first.owner) or math.inf)
        call_s = self.queues[job.kind].typical_turn_s(job.owner) or 0.0
        cores_left = len(ledger.free) - self._span(first)
        return delay_s < call_s / 2 and 0 <= cores_left < ledger.floor_size

    def _take_floor(self, job: Request) -> bool:
        ledger, size, since = self.ledger, self.ledger.floor_size, self._floor_turn
        while True:
            closed = ledger.cores_with(self.neighbours.closed_to(since, for_floor=True))
            if len(among := (ledger.free & ledger.floor_choice) - closed) < size:
                break
            floor = ledger.take(size, among, for_floor=True)
            if self._claim(threads_of(floor)):
                self.floor = floor
                return True
            ledger.give_back(floor)
        if closed & ledger.floor_choice:
            behind_agents = len(ledger.floor_choice - self._other_floors()) < size
            self.reservations[None] = Reservation(since, self.threads_for(job), behind_agents)
        return False

    def _next_for_floor(self, now: float) -> Request | None:
        chore = self.queues["chore"].first_below_cap(lambda _: _CHORES_FOR_EACH_USER, now)
        if chore or not self._machine_has_slot:
            return chore
        return self.queues["agent"].first_below_cap(lambda user: self.policy(user).max_agents, now)

    def _grant_lease(self, now: float, floor_waits: bool) -> Request | None:
        queue, ledger = self.queues["lease"], self.ledger
        if not queue.waiting:
            return None
        # What a request cannot get yet is kept from those behind it.
        kept = ledger.floor_choice if floor_waits else frozenset()
        spare_bytes, spare_gpus = self.memory_and_gpus.free_bytes, self.memory_and_gpus.free_gpus
        capped_users, only_for = set(), None
        turns = list(self._turns)
        for request in itertools.chain(turns, (r for r in queue.heads(now) if r not in turns)):
            user, needs = request.owner.user, request.needs
            cap = self.policy(user).max_cores
            if user in capped_users or (cap and queue.held_by(user) + request.width > cap):
                capped_users.add(user)
                self._turns.pop(request, None)
                continue
            if only_for and not request.for_agent and (user, request.owner.run) not in only_for:
                continue
            if room := self._room_to_keep(request, now):
                self.put_off[request], only_for = room.until, only_for or room.only_for
                self._turns.pop(request, None)
                continue
            # Narrower leases go on until the agents have finished.
            if self._needs_floor(request) and (floor_waits or self._awaits_agents(request, now)):
                continue
            gpus = self.open_gpus(request, spare_gpus) if needs.gpus else []
            if (lacks_gpus := len(gpus) < needs.gpus) or needs.memory_bytes > spare_bytes:
                # It reserves what it lacks, and leaves the cores to others meanwhile.
                if gpus if lacks_gpus else spare_bytes:
                    self._give_turn(request, now)
                    spare_gpus = [each for each in spare_gpus if each not in gpus]
                    spare_bytes = max(spare_bytes - needs.memory_bytes, 0)
                if lacks_gpus:
                    self._reserve(request, now, self.memory_and_gpus.usable_ids(needs))
                continue
            choice, own = ledger.choice(self._span(request)), self._span(request)
            among = ((ledger.free & choice) - kept) - self._closed_cores(request)
            if request.for_agent:
                own = min(own, self._beside_all_floors(own))
            if len(among) >= own:
                placed = self._place(request, min(own, request.width), among, gpus)
                return request if placed else self._grant_lease(now, floor_waits)
            if among:
                self._give_turn(request, now)
            # If it reserved cores that it cannot have here yet, two daemons could block each other.
            if self.neighbours and choice.isdisjoint(kept):
                wanted = self.threads_for(request) | self.memory_and_gpus.ids_of(gpus)
                self._reserve(request, now, wanted)
            kept |= choice
            if ledger.free <= kept:
                break
        return None

    def _room_to_keep(self, request: Request, now: float) -> kept_room.Room | None:
        ledger, span = self.ledger, self._span(request)
        if request.for_agent or not ledger.free:
            return None
        if not (quick := kept_room.runs_to_serve(self.queues["lease"], request, ledger, now)):
            return None
        choice = ledger.choice(span)
        floor = floor_held = sum(core.cpu in choice for core in self.floor)
        if any(self.queues["agent"].typical_turn_s(run.owner) for run in quick):
            floor = len(choice) - self.beside_floor(span)
        left = kept_room.Left(
            cores=len(ledger.free & choice) + floor_held - span,
            cores_at_most=len(choice) - span,
            gpus=len(self.memory_and_gpus.free_gpus) - request.needs.gpus,
            memory_bytes=self.memory_and_gpus.free_bytes - request.needs.memory_bytes,
        )
        is_first = not self.queues["lease"].held_by_run(request.owner)
        return kept_room.room_taken(request, quick, left, floor, is_first)

    def _awaits_agents(self, request: Request, now: float) -> bool:
        """For a lease that needs a floor's cores: hold back the agents in its way, if any."""
        span, alone = self._span(request), request.needs.alone
        choice = self.ledger.choice(span)
        if alone:
            others_are_in_the_way = bool(self.neighbours.floors)
        else:
            others_are_in_the_way = span > len(choice - self._other_floors())
        calls_go_on = alone and self.queues["generator"].held
        if not (self.floor or calls_go_on or others_are_in_the_way):
            return False
        self._give_turn(request, now)
        # Other daemons' agents may go on while it has to wait for ours in any case.
        if not calls_go_on and span <= len(choice - {core.cpu for core in self.floor}):
            self._reserve(request, now, self.threads_for(request), against_agents_only=True)
        return True

    def _give_turn(self, request: Request, now: float) -> None:
        """Between two leases that need the floor's cores, the agents get a turn."""
        if not (self._needs_floor(request) and self.holds_agents_back):
            self._turns.setdefault(request, now)

    def _reserve(
        self, request: Request, now: float, resources: Resources, against_agents_only: bool = False
    ) -> None:
        if self.is_contested(resources):
            self._give_turn(request, now)
            if (since := self._turns.get(request)) is not None:
                self.reservations[request] = Reservation(since, resources, against_agents_only)

    def _place(self, lease: Request, own: int, among: Set[int], gpus: list[str]) -> bool:
        """Return False if another daemon turns out to hold some of what it would get."""
        ledger = self.ledger
        cores = ledger.take(own, among & ledger.choice(lease.width)) if own else ()
        threads = self._all_threads if lease.needs.alone else threads_of(cores)
        if not self._claim(claimed := threads | self.memory_and_gpus.ids_of(gpus)):
            ledger.give_back(cores)
            return False
        self._turns.pop(lease, None)
        lease.cores, lease.gpus, lease.claimed = cores, tuple(gpus), claimed
        lease.borrowed = self.floor[: lease.width - own]
        if lease.needs.alone and ledger.free:
            lease.idled = ledger.take(len(ledger.free), set(ledger.free))
        self.memory_and_gpus.hold(lease)
        self.leases.add(lease)
        return True

    def _claim(self, resources: Resources) -> bool:
        return self._claims is None or self._claims.take(resources)

    def _closed_to(self, request: Request) -> Resources:
        return self.neighbours.closed_to(self._turns.get(request, math.inf))

    def _closed_cores(self, request: Request) -> Set[int]:
        closed = self._closed_to(request)
        if request.needs.alone and closed & self._all_threads:
            return self.ledger.cores.keys()
        return self.ledger.cores_with(closed)

    def _other_floors(self) -> set[int]:
        return self.ledger.cores_with(self.neighbours.floors)

    def _beside_all_floors(self, width: int) -> int:
        others = self._other_floors() & self.ledger.choice(width)
        return max(self.beside_floor(width) - len(others), 0)

    def _span(self, request: Request) -> int:
        return len(self.ledger.cores) if request.needs.alone else request.width

    def _needs_floor(self, request: Request) -> bool:
        span = self._span(request)
        return not request.for_agent and span > self._beside_all_floors(span)


def _too_much(what: str, asked: str, cause: str, for_exec: bool) -> str:
    flag = f"--{what}" if for_exec else f"--solution-{what}"
    asker = flag if for_exec else f"concurrency.solution_{what}"
    return (
        f"{asker} asks for {asked}, but {cause}. Lower {flag}, or raise that limit in"
        " hillclimbd.yaml."
    )
