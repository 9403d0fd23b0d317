"""The rules for slots, leases and the agents' floor: requests and the time in, grants out."""

import itertools

from hillclimb_client.wording import count, size
from hillclimbd.model.machine import MachineSettings, UserPolicy
from hillclimbd.model.settings import Needs
from hillclimbd.scheduler.fair_queue import FairQueue, Request
from hillclimbd.scheduler.ledger import Ledger
from hillclimbd.scheduler.stock import Stock
from hillclimbd.scheduler.topology import Core, Topology

_NO_POLICY = UserPolicy()

_CHORES_FOR_EACH_USER = 4


class Allocator:
    """After `add`, `remove` or `configure`, `dispatch` says who may start."""

    def __init__(self, topology: Topology, settings: MachineSettings, now: float) -> None:
        self.queues = {kind: FairQueue() for kind in ("agent", "chore", "generator", "lease")}
        self.leases: set[Request] = set()
        self.floor: tuple[Core, ...] = ()
        # The agents and chores that run on the floor.
        self.guests: set[Request] = set()
        # Leases whose turn has come. They keep it until they are granted, or they could starve.
        self._claims: dict[Request, None] = {}
        self.admits_agents = True
        self.configure(topology, settings, now)

    def configure(self, topology: Topology, settings: MachineSettings, now: float) -> None:
        """Apply settings to future grants. Bad ones raise and change nothing."""
        leased = [*self.floor, *(c for each in self.leases for c in (*each.cores, *each.idled))]
        ledger = Ledger(topology, settings.cores, leased)
        self.ledger, self.stock = ledger, Stock(topology, settings, self.leases)
        self.settings = settings
        stated = settings.concurrency.machine_max_agents
        default = min(max(topology.usable_cpus(settings.cores) - 2, 1), 8)
        self.max_agents = default if stated is None else stated or None
        self._floor_is_stale = bool(self.floor) and (
            len(self.floor) != self.ledger.floor_size
            or any(self.ledger.cores.get(core.cpu) != core for core in self.floor)
        )
        self._claims.clear()
        for queue in self.queues.values():
            queue.set_weights(lambda user: self.policy(user).weight, now)

    def policy(self, user: str) -> UserPolicy:
        return self.settings.users.get(user, _NO_POLICY)

    def why_impossible(self, user: str, needs: Needs, for_exec: bool = False) -> str | None:
        """Say why a lease can never be granted, as opposed to not yet, and what to do."""
        cores, cap, stock = len(self.ledger.cores), self.policy(user).max_cores, self.stock
        capped = f"users.{user}.max_cores allows only {cap}"
        if needs.cores > min(cores, cap or cores):
            cause = f"the daemon has only {cores} to lease" if needs.cores > cores else capped
            return _too_much("cpus", f"{needs.cores} cores at once", cause, for_exec)
        if needs.memory_bytes > stock.memory_bytes:
            cause = f"memory.limit allows only {size(stock.memory_bytes)}"
            return _too_much("memory", size(needs.memory_bytes), cause, for_exec)
        if needs.gpus > len(stock.gpus):
            cause = f"the daemon has {len(stock.gpus)}, from nvidia-smi or gpus.devices"
            return _too_much("gpus", count(needs.gpus, "GPU"), cause, for_exec)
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
        share = self.stock.largest_share(request.needs)
        request.charge = max(self._span(request), share * len(self.ledger.cores))
        self.queues[request.kind].add(request, now)

    def restore(self, lease: Request, now: float) -> None:
        """Take over a lease with the cores and GPUs that an earlier daemon gave it."""
        self.add(lease, now)
        self.queues["lease"].grant(lease, now)
        self.ledger.hold(lease.cores)
        self.stock.hold(lease)
        self.leases.add(lease)

    def remove(self, request: Request, now: float) -> None:
        """Withdraw a request that waits, or release one that was granted."""
        if request.granted_at is None:
            self.queues[request.kind].withdraw(request, now)
            self._claims.pop(request, None)
            return
        self.queues[request.kind].release(request, now)
        if request.kind == "lease":
            self.leases.remove(request)
            self.ledger.give_back((*request.cores, *request.idled))
            self.stock.give_back(request)
        else:
            self.guests.discard(request)

    def dispatch(self, now: float) -> list[Request]:
        granted = []
        while request := self._grant_generator(now) or self._grant_one(now):
            self.queues[request.kind].grant(request, now)
            granted.append(request)
        return granted

    @property
    def holds_agents_back(self) -> bool:
        return any(map(self._needs_floor, self._claims))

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
        if any(each.needs.alone for each in (*self._claims, *self.leases)):
            return None
        return next(
            (each for each in queue.heads(now) if self._may_generate(each.owner.user)), None
        )

    def _may_generate(self, user: str) -> bool:
        cap = self.policy(user).max_generators
        return cap is None or self.queues["generator"].held_by(user) < cap

    def _grant_one(self, now: float) -> Request | None:
        guest = None if self.holds_agents_back else self._next_guest(now)
        if self.floor and not self.guests and (guest is None or self._floor_is_stale):
            self.ledger.give_back(self.floor)
            self.floor, self._floor_is_stale = (), False
        if guest and not self.floor:
            among = self.ledger.free & self.ledger.floor_choice
            if len(among) < self.ledger.floor_size:
                return self._grant_lease(now, floor_gathers=True)
            self.floor = self.ledger.take(self.ledger.floor_size, among, for_floor=True)
        if guest and not self._floor_is_stale:
            guest.cores = self.floor
            self.guests.add(guest)
            return guest
        return self._grant_lease(now, floor_gathers=False)

    def _next_guest(self, now: float) -> Request | None:
        chores = self.queues["chore"]
        for chore in chores.heads(now) if chores.waiting else ():
            if chores.held_by(chore.owner.user) < _CHORES_FOR_EACH_USER:
                return chore
        agents = self.queues["agent"]
        if not agents.waiting or not self._machine_has_slot:
            return None
        return next(
            (each for each in agents.heads(now) if self.slot_is_free(each.owner.user)), None
        )

    def _grant_lease(self, now: float, floor_gathers: bool) -> Request | None:
        queue = self.queues["lease"]
        if not queue.waiting:
            return None
        # What a request cannot get yet is kept from those behind it.
        offered = self.ledger.free - (self.ledger.floor_choice if floor_gathers else frozenset())
        spare_bytes, spare_gpus = self.stock.free_bytes, len(self.stock.free_gpus)
        capped_users = set()
        claims = list(self._claims)
        for request in itertools.chain(claims, (r for r in queue.heads(now) if r not in claims)):
            user, needs = request.owner.user, request.needs
            cap = self.policy(user).max_cores
            if user in capped_users or (cap and queue.held_by(user) + request.width > cap):
                capped_users.add(user)
                self._claims.pop(request, None)
                continue
            calls_go_on = needs.alone and self.queues["generator"].held
            if self._needs_floor(request) and (self.floor or floor_gathers or calls_go_on):
                # Narrower leases go on until the agents have finished.
                if not floor_gathers:
                    self._claim(request)
                continue
            if needs.gpus > spare_gpus or needs.memory_bytes > spare_bytes:
                # It gathers what it lacks, and leaves the cores to others meanwhile.
                if spare_gpus if needs.gpus > spare_gpus else spare_bytes:
                    self._claim(request)
                    spare_gpus = max(spare_gpus - needs.gpus, 0)
                    spare_bytes = max(spare_bytes - needs.memory_bytes, 0)
                continue
            choice, own = self.ledger.choice(self._span(request)), self._span(request)
            among = offered & choice
            if request.for_agent:
                own = min(own, self.beside_floor(own))
            if len(among) >= own:
                return self._place(request, min(own, request.width), among)
            if among:
                self._claim(request)
            offered -= choice
            if not offered:
                break
        return None

    def _claim(self, request: Request) -> None:
        """Between two leases that need the floor's cores, the agents get a turn."""
        if not (self._needs_floor(request) and self.holds_agents_back):
            self._claims[request] = None

    def _place(self, lease: Request, own: int, among: set[int]) -> Request:
        ledger = self.ledger
        self._claims.pop(lease, None)
        lease.cores = ledger.take(own, among & ledger.choice(lease.width)) if own else ()
        lease.borrowed = self.floor[: lease.width - own]
        if lease.needs.alone and ledger.free:
            lease.idled = ledger.take(len(ledger.free), set(ledger.free))
        self.stock.take(lease)
        self.leases.add(lease)
        return lease

    def _span(self, request: Request) -> int:
        return len(self.ledger.cores) if request.needs.alone else request.width

    def _needs_floor(self, request: Request) -> bool:
        span = self._span(request)
        return not request.for_agent and span > self.beside_floor(span)


def _too_much(what: str, asked: str, cause: str, for_exec: bool) -> str:
    flag = f"--{what}" if for_exec else f"--solution-{what}"
    asker = flag if for_exec else f"concurrency.solution_{what}"
    return (
        f"{asker} asks for {asked}, but {cause}. Lower {flag}, or raise that limit in"
        " hillclimbd.yaml."
    )
