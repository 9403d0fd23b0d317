"""Leasing cores on a host where other workers and daemons, of any user, lease them too."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import NoReturn

from hillclimbd.daemon.scheduler.claims import RESERVATION_LIFE_S, Claims
from hillclimbd.daemon.scheduler.ledger import Ledger, pinned_to
from hillclimbd.daemon.scheduler.other_daemons import Reservation
from hillclimbd.daemon.scheduler.topology import Resources, Topology, threads_of
from hillclimbd.model.cluster import LeaseTerms
from hillclimbd.model.machine import ClaimSettings, Cores
from hillclimbd.model.steps import Pinned
from hillclimbd.system.machine_identity import machine_id


class WorkerClaims:
    """A replicate that finds no room goes back to its daemon, which soon sends it again."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._claims = Claims(topology, ClaimSettings(), worker=True)
        self._in_use: Resources = frozenset()
        self._waits_since = self._refused_at = -math.inf

    async def watch(self) -> NoReturn:
        await self._claims.watch(self._claims.refresh)

    def lease(self, terms: LeaseTerms, held: ExitStack) -> Pinned | None:
        """Return cores that are ours until `held` ends, or None if others have them."""
        topology, needs = self._topology, terms.needs
        daemon_cpus = set(terms.daemon_cpus if terms.machine == machine_id() else ())
        apart = tuple(each for each in topology.cpus if daemon_cpus.isdisjoint(each.threads))
        if not apart:
            return None
        if (now := time.monotonic()) > self._refused_at + RESERVATION_LIFE_S:
            self._waits_since = now
        self._claims.refresh(probe=True)
        closed = self._claims.neighbours.closed_to(self._waits_since) | self._in_use
        ledger = Ledger(replace(topology, cpus=apart), Cores(smt=terms.smt))
        free = ledger.choice(needs.cores) - ledger.cores_with(closed)
        gpus = [each for each in topology.gpus if topology.gpu_id(each) not in closed][: needs.gpus]
        if len(free) >= needs.cores and len(gpus) == needs.gpus:
            cores = ledger.take(needs.cores, free)
            wanted = topology.threads if needs.alone else threads_of(cores)
            wanted |= set(map(topology.gpu_id, gpus))
            if wanted.isdisjoint(closed) and self._claims.take(wanted):
                self._in_use |= wanted
                held.callback(self._release, wanted)
                self._refused_at = -math.inf
                self._claims.reserve(())
                return pinned_to(cores, terms.pin, needs, gpus if topology.gpus else None)
        self._refused_at = now
        self._claims.reserve([self._reservation(terms, ledger, lacks_gpus=len(gpus) < needs.gpus)])
        return None

    def _reservation(self, terms: LeaseTerms, ledger: Ledger, lacks_gpus: bool) -> Reservation:
        topology, needs, floors = self._topology, terms.needs, self._claims.neighbours.floors
        if lacks_gpus:
            return Reservation(self._waits_since, frozenset(map(topology.gpu_id, topology.gpus)))
        if needs.alone:
            return Reservation(self._waits_since, topology.threads, bool(floors))
        choice = ledger.choice(needs.cores)
        behind_agents = len(choice - ledger.cores_with(floors)) < needs.cores
        return Reservation(self._waits_since, ledger.threads_of(choice), behind_agents)

    def _release(self, resources: Resources) -> None:
        self._in_use -= resources
        self._claims.keep(self._in_use)
