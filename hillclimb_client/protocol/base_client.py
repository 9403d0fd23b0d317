"""Calling a daemon: finding it, starting it on demand, and calling again after a crash."""

import os
import select
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any

from hillclimb_client.protocol.connection import Connection, Dropped, Json, NoDaemon
from hillclimb_client.protocol.locations import find_daemon

# How long to wait for a crashed daemon that this client cannot start itself.
_RETURN_S = 10.0
_RETRY_PAUSE_S = 0.2


class BaseClient:
    _survives_crashes = True

    def __init__(self, environment: Mapping[str, str], autostart: bool) -> None:
        self._environment = dict(environment)
        self._socket, home = find_daemon(self._environment)
        self._home = home if autostart else None

    def _call(self, method: str, **params: object) -> Json:
        return result_of(self._stream(method, params))

    def _stream(
        self, method: str, params: Json, deadline: float | None = None, start: bool = True
    ) -> Generator[Any, None, Json]:
        with self._connect(start) as connection:
            connection.require_same_protocol()
            return (yield from connection.stream(method, params, deadline))

    def _retrying(
        self, method: str, params: Callable[[], Json], deadline: float | None = None
    ) -> Generator[Any, None, Json]:
        """Make a call that only reads, and make it again if the daemon crashes meanwhile."""
        give_up_at: float | None = None
        while True:
            began = time.monotonic()
            try:
                return (yield from self._stream(method, params(), deadline))
            except (Dropped, NoDaemon):
                now = time.monotonic()
                if give_up_at is None or now - began > _RETURN_S:
                    give_up_at = now + _RETURN_S
                if now > give_up_at or not self._survives_crashes:
                    raise
            time.sleep(_RETRY_PAUSE_S)

    def _connect(self, start: bool) -> Connection:
        try:
            return Connection(self._socket)
        except (NoDaemon, Dropped):
            if not (start and self._home):
                raise
        # Few calls need its imports.
        from hillclimb_client.protocol.autostart import connect_or_start

        return connect_or_start(self._home, self._environment)


def result_of(
    stream: Generator[Any, None, Json], on_item: Callable[[Any], None] | None = None
) -> Json:
    while True:
        try:
            item = next(stream)
        except StopIteration as end:
            result: Json = end.value
            return result
        if on_item:
            on_item(item)


def stop_daemon(socket: str, drain: bool, on_asked: Callable[[Json], None] | None = None) -> Json:
    """Return once the daemon has exited. This works across protocol versions."""
    with (
        Connection(socket) as connection,
        open(os.pidfd_open(connection.greeting["pid"]), "rb") as exited,
    ):
        status = result_of(connection.stream("daemon.stop", {"drain": drain}, None))
        if on_asked:
            on_asked(status)
        select.select([exited], [], [])
    return connection.greeting
