"""Accepts connections, and limits the connections and calls of each user."""

import socket
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio
import structlog

from hillclimb_client.protocol.errors import HillclimbError, ResourceExhausted
from hillclimbd.daemon.api.access import AccessControl, Credentials, Peer
from hillclimbd.model.machine import Limits
from hillclimbd.rpc.link import APPLICATION_ERROR, Link, Methods, Server
from hillclimbd.rpc.socket_stream import SocketStream
from hillclimbd.system.tasks import Gate, Signal

_MAX_REQUEST_BYTES = 1 << 20
_MAX_CALLS_PER_CLIENT = 32
# How long a client gets to read its last message.
_FLUSH_S = 0.5
_ACCEPT_PAUSE_S = 0.1

log = structlog.get_logger()


@dataclass
class Api:
    access: AccessControl
    methods_for: Callable[[Peer], Methods]
    limits: Callable[[], Limits]
    # Fires when a client connects or disconnects.
    activity: Signal
    open: Gate = field(default_factory=Gate)
    # Each by uid.
    _connections: Counter[int] = field(default_factory=Counter)
    _calls: Counter[int] = field(default_factory=Counter)

    @property
    def clients(self) -> int:
        return self._connections.total()

    async def serve(self, listener: socket.socket, inherited: bool) -> None:
        """Return once `open` is closed and every client has been told."""
        listener.setblocking(False)
        async with anyio.create_task_group() as clients:
            with self.open.until_closed():
                while True:
                    await anyio.wait_readable(listener)
                    try:
                        clients.start_soon(self._serve_client, listener.accept()[0])
                    except BlockingIOError:
                        pass
                    except OSError as error:  # Out of descriptors: the backlog holds the clients.
                        log.warning("cannot accept", error=str(error))
                        await anyio.sleep(_ACCEPT_PAUSE_S)
            # From here on, a new client is refused at once and starts the next daemon. On
            # systemd's socket, it waits for that daemon instead.
            if not inherited:
                listener.shutdown(socket.SHUT_RDWR)

    async def _serve_client(self, connection: socket.socket) -> None:
        try:
            with connection:
                caller = Credentials.of(connection)
                stream = SocketStream(connection)
                async with Link.over(stream, _MAX_REQUEST_BYTES) as link:
                    try:
                        with self._counted(self._connections, caller.uid, "connections"):
                            self.activity.fire()
                            await self._answer_calls(link, caller)
                    except HillclimbError as refusal:
                        link.post_error(None, refusal, APPLICATION_ERROR)
                    with anyio.move_on_after(_FLUSH_S):
                        await link.drain()
        except Exception:
            log.exception("connection failed")
        finally:
            self.activity.fire()

    async def _answer_calls(self, link: Link, caller: Credentials) -> None:
        with self.open.until_closed():
            methods = self.methods_for(await self.access.admit(caller))
            admit_call = partial(self._counted, self._calls, caller.uid, "calls in progress")
            await Server(link, methods, _MAX_CALLS_PER_CLIENT, admit_call).serve()
        if self.open.closed:
            link.post(method="goodbye", params={})

    @contextmanager
    def _counted(self, counts: Counter[int], uid: int, things: str) -> Iterator[None]:
        if counts[uid] >= (limit := self.limits().max_connections):
            raise ResourceExhausted(
                f"You have {counts[uid]} {things}, and limits.max_connections is {limit}. End"
                " some, such as commands that follow or wait."
            )
        counts[uid] += 1
        try:
            yield
        finally:
            counts[uid] -= 1
