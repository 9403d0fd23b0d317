"""Small tools for tasks that anyio lacks."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class Signal:
    """A repeatable event: each `fire` wakes all the tasks that wait."""

    def __init__(self, relay: "Signal | None" = None) -> None:
        # anyio's own takes several times as long to make, and one is made for each wait.
        self._event: asyncio.Event | None = None
        # Lets a busy reader tell that it has missed some.
        self.count = 0
        # Fires whenever this one does.
        self.relay = relay

    def fire(self) -> None:
        self.count += 1
        if self._event:
            self._event.set()
            self._event = None
        if self.relay:
            self.relay.fire()

    async def wait(self, seen: int | None = None) -> None:
        """Return at once if it has fired since its count was `seen`."""
        if seen not in (None, self.count):
            return
        if not self._event:
            self._event = asyncio.Event()
        await self._event.wait()


class Gate:
    """Closing it cancels the blocks that run `until_closed`, now and later."""

    def __init__(self) -> None:
        self.closed = False
        self._scopes: set[anyio.CancelScope] = set()

    def open(self) -> None:
        self.closed = False

    def close(self) -> None:
        self.closed = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def until_closed(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            if self.closed:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)


def first_cause(error: BaseException) -> BaseException:
    """Unwrap the groups that task groups put around an exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
