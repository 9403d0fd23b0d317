"""What other daemons and cluster workers on this machine hold and wait for.

A claim excludes everyone else from a resource. A reservation only orders those who wait: nobody
claims what an older reservation names. So a waiter holds nothing, and the oldest cannot starve.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hillclimbd.daemon.scheduler.topology import Core, Resources, threads_of


class Reservation(NamedTuple):
    # On the monotonic clock, which all processes of a machine share.
    since: float
    resources: Resources
    # The waiter needs agents to leave these cores first. Leases may use them meanwhile.
    against_agents_only: bool = False


@dataclass(frozen=True)
class Neighbours:
    held: Resources = frozenset()
    # The part of `held` on which agents run.
    floors: Resources = frozenset()
    reservations: frozenset[Reservation] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.held or self.reservations)

    def closed_to(self, since: float, for_floor: bool = False) -> Resources:
        """Return what a request that has waited since then may not claim."""
        return self.held.union(
            *(
                each.resources
                for each in self.reservations
                if each.since < since and (for_floor or not each.against_agents_only)
            )
        )

    def wait_for_floor(self, floor: Iterable[Core], since: float) -> bool:
        return any(
            each.against_agents_only and each.since < since and each.resources & threads_of(floor)
            for each in self.reservations
        )


class Claimant(Protocol):
    neighbours: Neighbours

    def take(self, resources: Resources) -> bool:
        """Claim all or none. After a failure, `neighbours.held` has one more of them."""
