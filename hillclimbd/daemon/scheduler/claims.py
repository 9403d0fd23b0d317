"""Claiming cores and GPUs from the other daemons and cluster workers on this machine.

A claim is a socket with a well-known abstract name. It needs no shared folder, works between
users, and ends with its process. Each process also has a numbered socket, its inbox, to which the
others send their reservations. Those expire unless renewed, so a stopped waiter blocks nobody.
"""

import errno
import hashlib
import math
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import anyio
from pydantic import Field, ValidationError

from hillclimbd.daemon.scheduler.other_daemons import Neighbours, Reservation
from hillclimbd.daemon.scheduler.topology import Resource, Resources, Topology
from hillclimbd.model.base import Model
from hillclimbd.model.machine import ClaimSettings
from hillclimbd.system.machine_identity import machine_id

RESERVATION_LIFE_S = 3.0
# A waiter renews its reservations this often, and looks again: a killed holder tells nobody.
_RETRY_S = 0.5
_INBOXES = 256
_MAX_MESSAGE_BYTES = 1 << 16
_MAX_ADDRESS_BYTES = 107
# The datagrams besides `_Message`: the sender's claims have changed; it needs our reservations.
_CHANGED, _JOINED = b"changed", b"joined"

_Sockets = dict[Resource, socket.socket]


class _Message(Model):
    """All of one process's reservations."""

    inbox: int = Field(ge=0, lt=_INBOXES)
    sent_at: float
    from_worker: bool
    reservations: frozenset[Reservation]


class Claims:
    """This process's claims. Call `refresh`, `take` for each grant, then `keep` and `reserve`."""

    def __init__(self, topology: Topology, settings: ClaimSettings, worker: bool = False) -> None:
        self.neighbours = Neighbours()
        self._worker = worker
        self._claims: _Sockets = {}
        # A second socket tells the others that agents run on a claimed thread.
        self._floor_marks: _Sockets = {}
        self._probe = _socket()
        # By the sender's inbox.
        self._received: dict[int, _Message] = {}
        self._reserved: frozenset[Reservation] = frozenset()
        self._renew_at = math.inf
        self._waiters_need_waking = False
        self._watching: anyio.CancelScope | None = None
        self._retry_at = math.inf
        self._join(settings)
        self.configure(topology, settings)

    def configure(self, topology: Topology, settings: ClaimSettings) -> None:
        """In a new group, the next `keep` claims again what is in use."""
        self._resources = topology.threads | set(map(topology.gpu_id, topology.gpus))
        if settings != self._settings:
            anyio.notify_closing(self._inbox)
            self._leave()
            self._join(settings)

    def close(self) -> None:
        self._leave()
        self._probe.close()

    async def watch(self, on_change: Callable[[], None]) -> NoReturn:
        """`on_change` must `refresh`. It is called for each message, and for each retry."""
        while True:
            self._watching = anyio.CancelScope(deadline=self._retry_at)
            with self._watching, suppress(anyio.ClosedResourceError):
                await anyio.wait_readable(self._inbox)
            on_change()

    def refresh(self, probe: bool = False) -> None:
        """While no neighbour is known, `take` finds the first, so a lone daemon probes nothing."""
        self._read_inbox()
        if probe or self.neighbours or self._received:
            self._probe_others()

    def take(self, resources: Resources) -> bool:
        new = sorted((each for each in resources if each not in self._claims), key=str)
        for taken, resource in enumerate(new):
            if not self._bind(self._claims, resource):
                self._release(self._claims, new[:taken])
                known = self.neighbours.held
                self._probe_others()
                held = self.neighbours.held | known | {resource}
                self.neighbours = replace(self.neighbours, held=held)
                return False
        return True

    def keep(self, resources: Resources, floor: Resources = frozenset()) -> Resources:
        """Hold these claims and no others. Return those that another process has."""
        claims, marks = self._claims, self._floor_marks
        missing = frozenset(r for r in resources.difference(claims) if not self._bind(claims, r))
        for thread in floor.difference(missing, marks):
            self._bind(marks, thread, "floor")
        self._release(marks, marks.keys() - floor)
        self._release(claims, claims.keys() - resources)
        self._wake_waiters()
        return missing

    def reserve(self, reservations: Iterable[Reservation]) -> None:
        """Replace this process's reservations."""
        wanted, now = frozenset(reservations), time.monotonic()
        must_send = wanted != self._reserved or (wanted and now >= self._renew_at)
        if must_send and self._number is not None:
            message = _Message(
                inbox=self._number, sent_at=now, from_worker=self._worker, reservations=wanted
            )
            self._send(message.model_dump_json().encode(), range(_INBOXES))
            self._renew_at = now + _RETRY_S / 2
        self._reserved = wanted

    def retry_later(self, waiting: bool) -> None:
        """Have `watch` call back soon if a neighbour may be why a request waits."""
        if self._reserved or (waiting and self.neighbours):
            self._retry_at = anyio.current_time() + _RETRY_S
        else:
            self._retry_at, self.neighbours = math.inf, Neighbours()
        if self._watching:
            self._watching.deadline = self._retry_at

    def _join(self, settings: ClaimSettings) -> None:
        self._settings = settings
        group = hashlib.sha256(f"{machine_id()}/{settings.group}".encode()).hexdigest()[:16]
        self._prefix = f"\0hillclimb-claim/{group}"
        self._inbox, self._number = _socket(), None
        for number in range(_INBOXES) if settings.enabled else ():
            with suppress(OSError):
                self._inbox.bind(self._address(number, "inbox"))
                self._number = number
                self._send(_JOINED, range(_INBOXES))
                break

    def _leave(self) -> None:
        self.reserve(())
        self.keep(frozenset())
        self._inbox.close()
        self._received.clear()
        self.neighbours = Neighbours()

    def _read_inbox(self) -> None:
        now = time.monotonic()
        with suppress(BlockingIOError):
            for _ in range(_INBOXES):  # A flood must not hold up the event loop.
                if (data := self._inbox.recv(_MAX_MESSAGE_BYTES)) == _JOINED:
                    self._renew_at = now
                elif data != _CHANGED:
                    with suppress(ValidationError):  # Any user can send anything.
                        self._accept(_Message.model_validate_json(data))
        self._received = {
            number: message
            for number, message in self._received.items()
            if message.reservations and abs(now - message.sent_at) < RESERVATION_LIFE_S
        }

    def _accept(self, message: _Message) -> None:
        # A replicate that one worker turns away may come back through another on the same host.
        if self._worker and message.from_worker:
            return
        earlier = self._received.get(message.inbox)
        # What the sender waits for may have come free while its message was on the way.
        self._waiters_need_waking |= not earlier or earlier.reservations != message.reservations
        self._received[message.inbox] = message

    def _probe_others(self) -> None:
        others = self._resources.difference(self._claims)
        held = frozenset(each for each in others if self._is_bound(self._address(each)))
        self.neighbours = Neighbours(
            held=held,
            floors=frozenset(each for each in held if self._is_bound(self._address(each, "floor"))),
            reservations=frozenset(
                r for each in self._received.values() for r in each.reservations
            ),
        )

    def _wake_waiters(self) -> None:
        if self._waiters_need_waking:
            self._send(_CHANGED, self._received)
            self._waiters_need_waking = False

    def _send(self, data: bytes, inboxes: Iterable[int]) -> None:
        for number in inboxes:
            if number != self._number and self._is_bound(to := self._address(number, "inbox")):
                # Unread datagrams count against their socket, so each gets a new one. A stopped
                # process's inbox is full, and the next renewal makes up for what is lost.
                with suppress(OSError), _socket() as sender:
                    sender.sendto(data, to)

    def _bind(self, sockets: _Sockets, resource: Resource, kind: str | None = None) -> bool:
        if not self._settings.enabled:
            return True
        try:
            sockets[resource] = _socket()
            sockets[resource].bind(self._address(resource, kind))
        except OSError:  # Taken, or out of descriptors. Either way it is tried again.
            if unbound := sockets.pop(resource, None):
                unbound.close()
            return False
        self._waiters_need_waking = True
        return True

    def _release(self, sockets: _Sockets, resources: Iterable[Resource]) -> None:
        for resource in resources:
            sockets.pop(resource).close()
            self._waiters_need_waking = True

    def _is_bound(self, address: bytes) -> bool:
        return self._settings.enabled and self._probe.connect_ex(address) != errno.ECONNREFUSED

    def _address(self, name: Resource, kind: str | None = None) -> bytes:
        kind = kind or ("cpu" if isinstance(name, int) else "gpu")
        return f"{self._prefix}/{kind}/{name}".encode(errors="replace")[:_MAX_ADDRESS_BYTES]


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
