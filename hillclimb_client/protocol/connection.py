"""One connection to a daemon: JSON-RPC 2.0, one message a line."""

import json
import os
import socket
import time
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from hillclimb_client.protocol import errors
from hillclimb_client.protocol.errors import Unavailable
from hillclimb_client.protocol.locations import SYSTEM_SOCKET, socket_address
from hillclimb_client.protocol.version import PROTOCOL, RELEASE

Json = Mapping[str, Any]

# systemd takes the connection first, and starts the daemon only then.
_GREETING_S = 60.0
_OWN_START = "`hillclimb daemon start`, or `hillclimbd --socket` for a socket that you name"
_SYSTEM_START = "`systemctl restart hillclimbd.socket`, as root"


class NoDaemon(Unavailable):
    """Nothing listens on the socket."""


class Dropped(Unavailable):
    """The daemon went away without a goodbye, as in a crash."""


class Connection(AbstractContextManager["Connection"]):
    def __init__(self, path: str) -> None:
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines = self._socket.makefile("rb")
        try:
            self._connect()
            self.greeting = self._receive_greeting()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def interrupt(self) -> None:
        """End the read that another thread is in."""
        with suppress(OSError):  # It is closed already.
            self._socket.shutdown(socket.SHUT_RDWR)

    def require_same_protocol(self) -> None:
        theirs = self.greeting
        if theirs.get("protocol") != PROTOCOL:
            raise errors.FailedPrecondition(
                f"The daemon is release {theirs.get('release')} (protocol {theirs.get('protocol')})"
                f" and this client is {RELEASE} (protocol {PROTOCOL}). Install the same release for"
                " both, then run `hillclimb daemon stop`: runs go on with the next daemon."
            )

    def stream(
        self, method: str, params: Json, deadline: float | None
    ) -> Generator[Any, None, Json]:
        """Yield a call's items and return its result. Past `deadline`, raise `TimeoutError`."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        try:
            line = json.dumps(request, default=os.fspath, allow_nan=False).encode() + b"\n"
        except (TypeError, ValueError) as error:
            raise errors.InvalidArgument(
                f"Give only finite numbers, text, paths, lists and dicts: {error}."
            ) from None
        with suppress(ConnectionError):  # The reason, or the end of the stream, is there to read.
            self._socket.sendall(line)
        while True:
            message = self._receive(deadline)
            if message.get("method") == "item":
                yield message["params"]["item"]
            elif "result" in message:
                result: Json = message["result"]
                return result

    def _connect(self) -> None:
        try:
            with socket_address(self._path) as address:
                self._socket.connect(address)
        except PermissionError:
            raise errors.PermissionDenied(
                f"You may not connect to {self._path}. Ask its owner for access, or use a daemon"
                " of your own. Agents and verifiers may not use one at all."
            ) from None
        except OSError as error:
            raise NoDaemon(
                f"No daemon answers at {self._path} ({error.strerror}). Start one with"
                f" {_SYSTEM_START if self._path == SYSTEM_SOCKET else _OWN_START}."
            ) from None

    def _receive_greeting(self) -> Json:
        try:
            greeting: Json = self._receive(time.monotonic() + _GREETING_S)["params"]
        except (TimeoutError, ValueError, LookupError, TypeError, AttributeError):
            raise Unavailable(
                f"What listens at {self._path} does not greet like a hillclimbd. Check the path."
            ) from None
        return greeting

    def _receive(self, deadline: float | None) -> Json:
        self._socket.settimeout(
            None if deadline is None else max(deadline - time.monotonic(), 1e-3)
        )
        try:
            line = self._lines.readline()
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            raise Dropped(f"The daemon at {self._path} went away. Runs go on when it is back.")
        message: Json = json.loads(line)
        if error := message.get("error"):
            data = error["data"]
            raise errors.error_from(data["code"], error["message"], data.get("reason_code"))
        if message.get("method") == "goodbye":
            raise Unavailable("The daemon was stopped. Runs go on after `hillclimb daemon start`.")
        return message
