"""The Unix socket: who is calling, and whether they may."""

import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
import structlog
from anyio.abc import UNIXSocketStream

from hillclimb_client.errors import FailedPrecondition, PermissionDenied
from hillclimb_client.locations import socket_address
from hillclimbd.host.neighbours import user_name
from hillclimbd.host.runners import Runners
from hillclimbd.model.run import User
from hillclimbd.rpc import APPLICATION_ERROR, Link, Methods, Server
from hillclimbd.tasks import Gate, Signal

_MAX_REQUEST_BYTES = 1 << 22
_MAX_CALLS_PER_CLIENT = 32
# For a client to take its last message.
_PARTING_S = 0.5
_ACCEPT_PAUSE_S = 0.1

log = structlog.get_logger()


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with socket_address(str(path)) as address:
                _clear_stale(path, address)
                listener.bind(address)
            # Nobody can connect before `listen`, so the umask opens no window.
            path.chmod(0o600)
        except OSError as error:
            raise FailedPrecondition(
                f"Cannot listen on {path}: {error.strerror}. Choose another with --socket."
            ) from None
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        ours = path.stat()
        try:
            yield listener
        finally:
            with suppress(OSError):  # Its folder may have been removed, and made anew by another.
                if os.path.samestat(ours, path.stat()):
                    path.unlink()


def _clear_stale(path: Path, address: str) -> None:
    """Remove a socket that a killed daemon left, and nothing else."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
            probe.connect(address)
            return
        path.unlink()


class Api:
    def __init__(
        self, runners: Runners, methods_for: Callable[[User, bool], Methods], activity: Signal
    ) -> None:
        """`activity` fires when a client comes or goes."""
        self._runners = runners
        self._methods_for = methods_for
        self.clients = 0
        self._activity = activity
        self.open = Gate()

    async def serve(self, listener: socket.socket) -> None:
        """Return once `open` is closed and every client has been told."""
        async with anyio.create_task_group() as clients:
            with self.open.while_open():
                while True:
                    await anyio.wait_readable(listener)
                    try:
                        clients.start_soon(self._serve_client, listener.accept()[0])
                    except BlockingIOError:
                        pass
                    except OSError as error:  # Out of descriptors: the backlog holds the clients.
                        log.warning("cannot accept", error=str(error))
                        await anyio.sleep(_ACCEPT_PAUSE_S)
            # From here on, a new client is refused at once and starts the next daemon.
            listener.shutdown(socket.SHUT_RDWR)

    async def _serve_client(self, connection: socket.socket) -> None:
        self.clients += 1
        self._activity.fire()
        try:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, uid, _ = struct.unpack("iII", peer)
            stream = await UNIXSocketStream.from_socket(connection)
            async with Link.over(stream, _MAX_REQUEST_BYTES) as link:
                if uid != os.getuid():
                    link.post_error(None, _not_your_daemon(), APPLICATION_ERROR)
                else:
                    user = User(uid=uid, name=user_name(uid))
                    methods = self._methods_for(user, self._runners.is_inside_step(pid))
                    with self.open.while_open():
                        await Server(link, methods, _MAX_CALLS_PER_CLIENT).serve()
                    if self.open.closed:
                        link.post(method="goodbye", params={})
                with anyio.move_on_after(_PARTING_S):
                    await link.drain()
        except Exception:
            log.exception("connection failed")
        finally:
            connection.close()
            self.clients -= 1
            self._activity.fire()


def _not_your_daemon() -> PermissionDenied:
    return PermissionDenied(
        f"This daemon serves {user_name(os.getuid())} alone. Unset HILLCLIMB_SOCKET and"
        " HILLCLIMB_HOME to use your own."
    )
