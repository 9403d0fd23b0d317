"""Runs the blocking client in threads for an event loop, and reconnects its streams."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Connection
from hillclimb_client.protocol.errors import Unavailable

T = TypeVar("T")

THREAD_NAME = "hillclimb-client"
_RETRY_PAUSE_S = 0.5


async def in_thread(function: Callable[[], T]) -> T:
    """Unlike with `asyncio.to_thread`, a call that still blocks does not hold up the exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:  # noqa: BLE001 (The caller gets it.)
            outcome.set_exception(error)

    threading.Thread(target=work, name=THREAD_NAME, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Watcher(FullClient):
    """A client that reports crashes and starts no daemon, which would undo `daemon stop`."""

    _survives_crashes = False

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        super().__init__(environment=environment, autostart=False)
        self._connection: Connection | None = None
        self._hung_up = False

    def hang_up(self) -> None:
        """End the call that another thread is in, and any later one."""
        self._hung_up = True
        if self._connection:
            self._connection.interrupt()

    def _connect(self, start: bool) -> Connection:
        self._connection = connection = super()._connect(start)
        if self._hung_up:
            self.hang_up()
        return connection


class AsyncClient:
    def __init__(self, new_client: Callable[[], Watcher]) -> None:
        self.new_client = new_client
        # Why the daemon is away or cannot serve, if so.
        self.outage: str | None = None
        # Counts the calls of `announce`, so that a reader can tell that it has missed one.
        self.revision = 0
        self._announced = asyncio.Event()
        self._lost_at = 0.0

    def now(self) -> float:
        """This clock stops while the daemon is away, as do those of its runs."""
        return self._lost_at if self.outage else time.monotonic()

    def announce(self) -> None:
        self.revision += 1
        self._announced.set()
        self._announced.clear()

    async def until_changed(self, look: Callable[[], T], seen: T) -> None:
        while look() == seen:
            await self._announced.wait()

    async def follow(self, stream: Callable[[FullClient], Iterable[T]]) -> AsyncIterator[T]:
        """Yield a stream's items, and open it again if the daemon goes away before its end."""
        while True:
            client = self.new_client()
            try:
                items = iter(await in_thread(partial(stream, client)))
                while (item := await in_thread(partial(next, items, None))) is not None:
                    self.outage = None
                    yield item
                    self.announce()
                return
            except Unavailable as error:
                if not self.outage:
                    self.outage, self._lost_at = str(error), time.monotonic()
                    self.announce()
            finally:
                # Or a quiet stream would keep its connection long after its screen has closed.
                client.hang_up()
            await asyncio.sleep(_RETRY_PAUSE_S)
