"""Leasing cores on a host where other workers, also those of other users, lease them too.

A claim is a socket with a well-known name. It needs no shared folder, and ends with its process.
"""

import errno
import os
import socket
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

from hillclimbd.identity import machine_id
from hillclimbd.model.cluster import Terms
from hillclimbd.model.machine import Cores
from hillclimbd.model.steps import Pinned
from hillclimbd.scheduler.ledger import Ledger, pinned_to
from hillclimbd.scheduler.topology import Topology


def claim(topology: Topology, terms: Terms, held: ExitStack) -> Pinned | None:
    """Return cores that are ours until `held` ends, or None if others have them."""
    needs = terms.needs
    shunned = set(terms.shunned if terms.machine == machine_id() else ())
    apart = tuple(each for each in topology.cpus if shunned.isdisjoint(each.threads))
    if not apart:
        return None
    ledger = Ledger(replace(topology, cpus=apart), Cores(smt=terms.smt))
    free = {
        cpu
        for cpu in ledger.choice(needs.cores)
        if not any(_is_claimed(f"cpu{each}") for each in ledger.cores[cpu].threads)
    }
    gpus = [each for each in topology.gpus if not _is_claimed(f"gpu{each}")][: needs.gpus]
    if len(free) < needs.cores or len(gpus) < needs.gpus:
        return None
    cores = ledger.take(needs.cores, free)
    threads: Iterable[int] = [thread for core in cores for thread in core.threads]
    if needs.alone:
        threads = sorted({*threads, *range(os.cpu_count() or 0)})
    with ExitStack() as claims:
        try:
            for name in *(f"cpu{each}" for each in threads), *(f"gpu{each}" for each in gpus):
                claims.enter_context(_socket()).bind(_address(name))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        held.push(claims.pop_all())
    return pinned_to(cores, terms.pin, needs, gpus if topology.gpus else None)


def _is_claimed(name: str) -> bool:
    with _socket() as probe:
        return probe.connect_ex(_address(name)) == 0


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


def _address(name: str) -> str:
    return f"\0hillclimb-claim/{machine_id()}/{name}"
