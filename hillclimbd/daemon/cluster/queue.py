"""One user's queue for one cluster. What waits here, and not in Dask, may yet run locally."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

import anyio

from hillclimbd.model.cluster import Place
from hillclimbd.scheduler.fair_queue import Owner
from hillclimbd.scheduler.roster import Roster


class Member(Protocol):
    """A run that uses the cluster."""

    roster: Roster


@dataclass(eq=False)
class Seat:
    member: Member
    owner: Owner
    purpose: str
    answered: anyio.Event
    since: float = field(default_factory=time.time)
    # The part of the cluster that it holds, once it is granted.
    share: Fraction | None = None
    place: Place | None = None


class Seats:
    """First come, first served."""

    def __init__(self, announce: Callable[[Owner | None], None]) -> None:
        self.members: list[Member] = []
        self.seats: dict[Seat, None] = {}
        self.announce = announce
        self._free = Fraction(1)

    @contextmanager
    def queue(self, seat: Seat) -> Iterator[Seat]:
        self.seats[seat] = None
        try:
            self.dispatch()
            self.announce(seat.owner)
            yield seat
        finally:
            del self.seats[seat]
            self._free += seat.share or 0
            self.dispatch()
            self.announce(seat.owner)

    def dispatch(self) -> None:
        for seat in self.seats:
            if seat.answered.is_set() or not (capacity := seat.member.roster.capacity):
                continue
            if (share := Fraction(1, capacity)) > self._free:
                return
            self._free -= share
            seat.share = share
            seat.answered.set()
