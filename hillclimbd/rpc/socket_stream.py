"""A connected Unix socket as a byte stream.

anyio's stream logs a traceback when a read is cancelled just as data arrives, as is common here.
"""

import socket

import anyio
from anyio.abc import ByteStream


class SocketStream(ByteStream):
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self._socket = connected

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            await anyio.wait_readable(self._socket)
            try:
                data = self._socket.recv(max_bytes)
            except BlockingIOError:
                continue
            except OSError as error:
                raise anyio.BrokenResourceError from error
            if not data:
                raise anyio.EndOfStream
            return data

    def offer(self, item: bytes) -> bytes:
        """Send what fits without waiting, and return the rest. Only `send` reports a fault."""
        try:
            return item[self._socket.send(item) :]
        except OSError:
            return item

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)
            except OSError as error:
                raise anyio.BrokenResourceError from error

    async def send_eof(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self._socket.close()
