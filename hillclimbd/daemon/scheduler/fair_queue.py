"""The order in which waiting requests get one resource.

Users, a user's runs and a run's searches form a tree of shares. At each level the share that has
used the fewest resource-seconds goes first; within a search, the request that came first.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hillclimbd.daemon.scheduler.topology import Core, Resources
from hillclimbd.model.settings import Needs

_ONE = Needs()
# What a run's turns are taken to last until its first has ended.
_UNKNOWN_TURN_S = 30.0


class Owner(NamedTuple):
    user: str
    run: str
    search: str


@dataclass(eq=False)
class Request:
    # An agent takes a slot and runs on the floor. A chore runs on the floor without a slot. A
    # generator, which is a direct model call, takes a slot from a pool of its own and no core.
    kind: Literal["agent", "chore", "generator", "lease"]
    owner: Owner
    needs: Needs = _ONE
    # A lease that a running agent waits for. If too few cores are free, it shares the floor's.
    for_agent: bool = False
    # A lease for a user's own command, from `hillclimb exec`.
    for_exec: bool = False
    # What each second of holding it adds to its owner's use.
    charge: float = 1.0
    granted_at: float | None = None
    cores: tuple[Core, ...] = ()
    borrowed: tuple[Core, ...] = ()
    # The rest of the machine, for a lease that runs alone.
    idled: tuple[Core, ...] = ()
    gpus: tuple[str, ...] = ()
    # What it has claimed from other daemons.
    claimed: Resources = frozenset()

    @property
    def width(self) -> int:
        return self.needs.cores


class QuickRun(NamedTuple):
    """A run that would ask several times during another's turn."""

    owner: Owner
    needs: Needs
    held: int
    turn_s: float
    # From one of its requests to the next.
    cycle_s: float
    # When to stop keeping room for it.
    until: float


@dataclass(eq=False)
class _Share:
    weight: float = 1.0
    children: dict[str, "_Share"] = field(default_factory=dict)
    # Dictionaries serve as ordered sets. Only searches have requests.
    waiting_children: dict["_Share", None] = field(default_factory=dict)
    requests: dict[Request, None] = field(default_factory=dict)
    last_served: "_Share | None" = None
    held: int = 0
    # The sum of the charges of what it holds.
    rate: float = 0.0
    # The most that any child had used at the time of a grant to it.
    high_water: float = 0.0
    # Resource-seconds over weight, up to `settled_at`.
    used: float = 0.0
    settled_at: float = 0.0
    # How far behind the others it was when it last stopped waiting.
    credit: float = 0.0
    typical_turn_s: float | None = None
    released_at: float = -math.inf
    # How long it has lately stayed away between a release and its next request.
    typical_gap_s: float = 0.0
    # When it began to wait or was last served, to break ties.
    ticket: int = 0

    @property
    def waits(self) -> bool:
        return bool(self.requests or self.waiting_children)

    def used_at(self, now: float) -> float:
        return self.used + self.rate * (now - self.settled_at) / self.weight

    def settle(self, now: float) -> None:
        self.used, self.settled_at = self.used_at(now), now

    def cost_of(self, turns: float) -> float:
        return turns * (self.typical_turn_s or 1e-3) / self.weight

    def level(self, now: float) -> float:
        """Return the use at which a child starts to compete. If none waits, that is the highest."""
        if self.waiting_children:
            # A child that waits on its own cap falls ever further behind, so it must not set this.
            return max(self.high_water, min(child.used_at(now) for child in self.waiting_children))
        return max(child.used_at(now) for child in self.children.values())

    def children_in_order(self, now: float) -> list["_Share"]:
        def key(child: "_Share") -> tuple[float, int]:
            # Counting turns in progress spreads a burst of free cores over the shares. Counting
            # the turn just had makes shares that are about level alternate.
            turns = child.rate + (child is self.last_served)
            return child.used_at(now) + child.cost_of(turns), child.ticket

        return sorted(self.waiting_children, key=key)


class _Expected(NamedTuple):
    """A run that will keep asking."""

    owner: Owner
    needs: Needs
    user: _Share
    since: float


def _first_requests(search: _Share) -> Iterator[Request]:
    """A request limited to certain GPUs blocks only later ones limited to the same GPUs."""
    passed = set()
    for request in search.requests:
        visible = request.needs.visible_gpus if request.needs.gpus else None
        if visible not in passed:
            yield request
        if visible is None:
            return
        passed.add(visible)


class FairQueue:
    def __init__(self) -> None:
        self._root = _Share()
        self._tickets = itertools.count()
        self._weight_of: Callable[[str], float] = lambda user: 1.0
        self._expected: dict[_Share, _Expected] = {}
        self.waiting = 0

    @property
    def held(self) -> int:
        return sum(user.held for user in self._root.children.values())

    def held_by(self, user: str) -> int:
        return share.held if (share := self._root.children.get(user)) else 0

    def held_by_run(self, owner: Owner) -> int:
        return self._user_and_run(owner)[1].held

    def typical_turn_s(self, owner: Owner) -> float | None:
        return self._user_and_run(owner)[1].typical_turn_s

    def set_weights(self, weight_of: Callable[[str], float], now: float) -> None:
        self._weight_of = weight_of
        for user, share in self._root.children.items():
            share.settle(now)
            # A cap that is lifted now leaves no credit behind.
            share.weight, share.used = weight_of(user), max(share.used, self._root.high_water)

    def add(self, request: Request, now: float) -> None:
        path = self._path(request.owner)
        for parent, share in path:
            if share not in parent.waiting_children:
                # Idle time earns no credit, but credit from earlier waiting is kept.
                share.settle(now)
                if not share.held and share.released_at > -math.inf:
                    # Requests come in bursts, whose short gaps must not hide the long one.
                    share.typical_gap_s = max(now - share.released_at, 0.75 * share.typical_gap_s)
                share.used = max(share.used, parent.level(now) - share.credit)
                share.ticket = next(self._tickets)
                parent.waiting_children[share] = None
        search = path[-1][1]
        if request.for_agent:  # It keeps a slot idle, and must not wait behind a wider lease.
            search.requests = {request: None} | search.requests
        else:
            search.requests[request] = None
        self.waiting += 1

    def withdraw(self, request: Request, now: float) -> None:
        path = self._path(request.owner)
        del path[-1][1].requests[request]
        self.waiting -= 1
        for parent, share in reversed(path):
            if not share.waits:
                del parent.waiting_children[share]
                # Credit is capped at one round of another share's turns.
                rounds = (rival.cost_of(rival.rate + 1) for rival in parent.waiting_children)
                behind = max(parent.level(now) - share.used_at(now), 0.0)
                share.credit = min(behind, max(rounds, default=0.0))

    def grant(self, request: Request, now: float) -> None:
        self.withdraw(request, now)
        request.granted_at = now
        for parent, share in self._path(request.owner):
            share.settle(now)
            if request.needs.memory_bytes or request.needs.gpus:
                # Being passed over for lack of these earns this one turn, and no more.
                share.used = max(share.used, parent.high_water)
            share.held += request.width
            share.rate += request.charge
            share.ticket = next(self._tickets)
            parent.last_served, parent.high_water = share, max(parent.high_water, share.used)

    def release(self, request: Request, now: float) -> None:
        assert request.granted_at is not None
        turn_s = now - request.granted_at
        for _, share in self._path(request.owner):
            share.settle(now)
            share.held -= request.width
            share.released_at = now
            share.rate = share.rate - request.charge if share.held else 0.0
            share.typical_turn_s = 0.75 * (share.typical_turn_s or turn_s) + 0.25 * turn_s

    def expect(self, owner: Owner, needs: Needs | None, now: float) -> None:
        """Say what a run will keep asking for, or with None that it has stopped."""
        user, run = self._user_and_run(owner)
        if needs:
            self._expected[run] = _Expected(owner, needs, user, now)
        else:
            del self._expected[run]

    def quick_runs(self, request: Request, now: float) -> Iterator[QuickRun]:
        """Yield the runs that would lose many turns if this request took the last room."""
        user, run = self._user_and_run(request.owner)
        turn_s = run.typical_turn_s or _UNKNOWN_TURN_S
        for other, (owner, needs, its_user, since) in self._expected.items():
            its_turn_s = other.typical_turn_s or (math.inf if other.held else 0.0)
            if other is run or (cycle_s := its_turn_s + other.typical_gap_s) >= turn_s:
                continue
            # Waiting any longer for it would cost more than the turn that is put off.
            until = (now if other.held else max(other.released_at, since)) + turn_s
            if not run.held:  # Where there is no room for both, they share it over time.
                rest_s = turn_s * max(len(self._expected) - 1, 1) * its_user.weight / user.weight
                until = min(until, run.released_at + rest_s)
            if now < until:
                yield QuickRun(owner, needs, other.held, its_turn_s, cycle_s, until)

    def forget(self, user: str, run: str) -> None:
        """Drop the history of a run that has ended."""
        if user in self._root.children:
            runs = self._root.children[user].children
            if run in runs and not runs[run].waits and not runs[run].held:
                del runs[run]

    def heads(self, now: float) -> Iterator[Request]:
        """Yield the first request of each waiting search, the least served first."""
        for user in self._root.children_in_order(now):
            for run in user.children_in_order(now):
                for search in run.children_in_order(now):
                    yield from _first_requests(search)

    def first_below_cap(self, cap_of: Callable[[str], int | None], now: float) -> Request | None:
        """Return the first request whose user holds less than their cap, if they have one."""
        for request in self.heads(now) if self.waiting else ():
            if self.held_by(user := request.owner.user) < (cap_of(user) or math.inf):
                return request
        return None

    def in_order(self, now: float) -> list[Request]:
        """Return all waiting requests in the order that turns of equal length would give."""

        def interleave(share: _Share) -> list[Request]:
            rounds = itertools.zip_longest(*map(interleave, share.children_in_order(now)))
            return [*share.requests, *filter(None, itertools.chain.from_iterable(rounds))]

        return interleave(self._root)

    def _user_and_run(self, owner: Owner) -> tuple[_Share, _Share]:
        return self._path(owner)[1]

    def _path(self, owner: Owner) -> list[tuple[_Share, _Share]]:
        """Return each of the owner's shares with its parent, from the user down."""
        path, parent = [], self._root
        for name in owner:
            if name not in parent.children:
                weight = self._weight_of(name) if parent is self._root else 1.0
                parent.children[name] = _Share(weight)
            path.append((parent, parent.children[name]))
            parent = parent.children[name]
        return path
