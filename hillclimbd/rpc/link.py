"""JSON-RPC 2.0, one message a line, on the links to clients, runners and workers.

The server speaks first, with a `hello` notification. A call may stream `item` notifications before
its reply. A `cancel` notification ends a call early; its reply still comes, after its cleanup.
"""

import itertools
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import anyio
import structlog
from anyio.lowlevel import checkpoint
from anyio.streams.buffered import BufferedByteReceiveStream

from hillclimb_client.protocol import errors
from hillclimb_client.protocol.errors import HillclimbError, InvalidArgument, error_from
from hillclimb_client.protocol.version import PROTOCOL, RELEASE
from hillclimbd.model.base import Model
from hillclimbd.model.rpc_calls import Call, Reply
from hillclimbd.model.validation import did_you_mean, validate
from hillclimbd.rpc.socket_stream import SocketStream
from hillclimbd.system.tasks import Signal, first_cause

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
APPLICATION_ERROR = -32000

Message = dict[str, Any]
Emit = Callable[[object], Awaitable[None]]
Handler = Callable[[Any, Emit], Awaitable[object]]
C = TypeVar("C", bound=Call[Any])

log = structlog.get_logger()


class LinkLost(Exception):
    """The other end is gone, or has broken the framing."""


class Link:
    """A framed stream. Only its own task waits to write, so no cancellation cuts a line short."""

    def __init__(self, stream: SocketStream, max_message_bytes: int) -> None:
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)
        self._max_message_bytes = max_message_bytes
        self._outbox: list[bytes] = []
        self._writing = False
        self._broken = False
        self._posted = Signal()
        self._written = Signal()

    @classmethod
    @asynccontextmanager
    async def over(cls, stream: SocketStream, max_message_bytes: int) -> AsyncIterator["Link"]:
        link = cls(stream, max_message_bytes)
        async with stream, anyio.create_task_group() as tasks:
            tasks.start_soon(link._write)
            yield link
            tasks.cancel_scope.cancel()

    def post(self, **message: object) -> None:
        if self._broken:
            return
        text = json.dumps({"jsonrpc": "2.0", **message}, allow_nan=False, default=Model.model_dump)
        line = f"{text}\n".encode()
        # Send now if the socket has room, so that a step does not wait for the event loop.
        if rest := line if self._outbox or self._writing else self._stream.offer(line):
            self._outbox.append(rest)
            self._posted.fire()

    def post_error(self, call_id: object, error: HillclimbError, number: int) -> None:
        specific = {"reason_code": error.reason_code} if error.reason_code else {}
        data = {"code": error.code, **specific}
        self.post(id=call_id, error={"code": number, "message": str(error), "data": data})

    async def drain(self) -> None:
        """Wait until the other end has taken all that was posted, or is gone."""
        while (self._outbox or self._writing) and not self._broken:
            await self._written.wait()

    async def receive(self) -> bytes:
        await checkpoint()  # A burst of buffered lines must not keep other links waiting.
        try:
            return await self._lines.receive_until(b"\n", self._max_message_bytes)
        except anyio.DelimiterNotFound:
            limit = f"A message may take {self._max_message_bytes} bytes at most. Send less."
            self.post_error(None, errors.ResourceExhausted(limit), INVALID_REQUEST)
            await self.drain()
            raise LinkLost from None
        except (anyio.IncompleteRead, anyio.BrokenResourceError):
            raise LinkLost from None

    async def _write(self) -> None:
        with suppress(anyio.BrokenResourceError):
            while True:
                while not self._outbox:
                    await self._posted.wait()
                batch, self._outbox, self._writing = b"".join(self._outbox), [], True
                await self._stream.send(batch)
                self._writing = False
                self._written.fire()
        self._broken = True
        self._written.fire()


class Methods:
    """The calls that a server answers."""

    def __init__(self) -> None:
        self.table: dict[str, tuple[type[Call[Any]], Handler]] = {}

    def add(self, call: type[C], handler: Callable[[C], Awaitable[object]]) -> None:
        self.add_stream(call, lambda request, _emit: handler(request))

    def add_stream(self, call: type[C], handler: Callable[[C, Emit], Awaitable[object]]) -> None:
        self.table[call.method] = call, handler


class _Failure(NamedTuple):
    error: HillclimbError
    number: int = APPLICATION_ERROR


@dataclass
class Server:
    """Answers the calls of one link, each in a task of its own."""

    link: Link
    methods: Methods
    max_calls: int
    # Each call runs inside this, which may refuse it.
    admit: Callable[[], AbstractContextManager[None]] = nullcontext
    _in_progress: int = 0
    _calls: dict[str | int | None, anyio.CancelScope] = field(default_factory=dict)

    async def serve(self) -> None:
        """Return when the link is lost, once the calls in progress have been cancelled."""
        greeting = {"protocol": PROTOCOL, "release": RELEASE, "pid": os.getpid()}
        self.link.post(method="hello", params=greeting)
        async with anyio.create_task_group() as tasks:
            with suppress(LinkLost):
                while True:
                    request = self._parse(await self.link.receive())
                    if request is None:
                        await self.link.drain()
                    elif request["method"] == "cancel":
                        self._cancel(request["params"].get("id"))
                    elif self._in_progress >= self.max_calls:
                        await self._refuse(request)
                    else:
                        self._in_progress += 1
                        scope = self._calls[request.get("id")] = anyio.CancelScope()
                        tasks.start_soon(self._answer, request, scope)
            tasks.cancel_scope.cancel()

    def _parse(self, line: bytes) -> Message | None:
        try:
            request = json.loads(line)
        except (ValueError, RecursionError):
            self.link.post_error(None, InvalidArgument("Send one JSON object a line."), PARSE_ERROR)
            return None
        if (
            isinstance(request, dict)
            and isinstance(request.get("method"), str)
            and isinstance(request.get("id"), str | int | None)
            and isinstance(request.setdefault("params", {}), dict)
        ):
            return request
        fault = InvalidArgument("A request is an object with a method, an id and named params.")
        self.link.post_error(None, fault, INVALID_REQUEST)
        return None

    async def _refuse(self, request: Message) -> None:
        """Queueing the call instead would leave a later `cancel` or a disconnect unread."""
        limit = f"A connection may have {self.max_calls} calls in progress. Wait for a reply."
        self.link.post_error(request.get("id"), errors.ResourceExhausted(limit), APPLICATION_ERROR)
        await self.link.drain()

    def _cancel(self, call_id: object) -> None:
        if isinstance(call_id, str | int) and call_id in self._calls:
            self._calls[call_id].cancel()

    async def _answer(self, request: Message, scope: anyio.CancelScope) -> None:
        call_id = request.get("id")
        reply: object = _Failure(HillclimbError("Cancelled."))
        try:
            with scope:
                reply = await self._dispatch(request)
            self._calls.pop(call_id, None)
            if "id" in request:
                if isinstance(reply, _Failure):
                    self.link.post_error(call_id, *reply)
                else:
                    self.link.post(id=call_id, result=reply)
                await self.link.drain()
        finally:
            self._in_progress -= 1

    async def _dispatch(self, request: Message) -> object:
        """Return the result, or a `_Failure`."""

        async def emit(item: object) -> None:
            self.link.post(method="item", params={"id": request.get("id"), "item": item})
            await checkpoint()
            await self.link.drain()

        name = request["method"]
        if name not in self.methods.table:
            hint = did_you_mean(name, self.methods.table)
            unknown = InvalidArgument(f"There is no method {name!r:.60}.{hint}")
            return _Failure(unknown, METHOD_NOT_FOUND)
        call, handler = self.methods.table[name]
        try:
            parameters = validate(call, request["params"], name)
        except InvalidArgument as error:
            return _Failure(error, INVALID_PARAMS)
        try:
            with self.admit():
                return await handler(parameters, emit)
        except Exception as error:
            cause = first_cause(error)
            if isinstance(cause, HillclimbError):
                return _Failure(cause)
            if isinstance(cause, OSError):  # A fault of the machine, not a bug.
                where = f"{cause.filename}: " if cause.filename else ""
                message = f"{where}{cause.strerror or cause}. Fix that first."
                kind = (
                    errors.PermissionDenied
                    if isinstance(cause, PermissionError)
                    else HillclimbError
                )
                return _Failure(kind(message))
            log.exception("call failed", method=name)
            message = f"{name} failed with {cause!r:.300}. The daemon's log has the details."
            return _Failure(HillclimbError(message, reason_code="bug"))


@dataclass
class _Pending:
    on_item: Callable[[Any], None] | None
    settled: anyio.Event = field(default_factory=anyio.Event)
    reply: Message | None = None


class Caller:
    """Makes calls over one link, any number at once."""

    def __init__(
        self, link: Link, timeout_s: Callable[[], float], on_hang: Callable[[], None]
    ) -> None:
        """`on_hang` must end the link. It is used when a cancelled call outlasts `timeout_s`."""
        self._link = link
        self._timeout_s = timeout_s
        self._on_hang = on_hang
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._abandoned = False

    async def listen(self) -> None:
        """Deliver replies until the link is lost, or a message is malformed."""
        with suppress(LinkLost, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            while True:
                message = json.loads(await self._link.receive())
                if message.get("method") == "item":
                    pending = self._pending.get(message["params"]["id"])
                    if pending and pending.on_item:
                        pending.on_item(message["params"]["item"])
                elif pending := self._pending.pop(message.get("id"), None):
                    pending.reply = message
                    pending.settled.set()

    def abandon(self) -> None:
        """Make the calls in progress raise `LinkLost`, and all later ones."""
        self._abandoned = True
        while self._pending:
            self._pending.popitem()[1].settled.set()

    async def call(
        self,
        call: Call[Reply],
        on_item: Callable[[Any], None] | None = None,
        abandon_on_cancel: bool = False,
    ) -> Reply:
        """Even when cancelled, wait until the other end has finished the call."""
        if self._abandoned:
            raise LinkLost
        call_id = next(self._ids)
        self._link.post(id=call_id, method=call.method, params=call.model_dump())
        pending = self._pending[call_id] = _Pending(on_item)
        try:
            await pending.settled.wait()
        except anyio.get_cancelled_exc_class():
            pending.on_item = None
            if abandon_on_cancel:
                raise
            self._link.post(method="cancel", params={"id": call_id})
            with anyio.CancelScope(shield=True):
                with anyio.move_on_after(self._timeout_s()) as deadline:
                    await pending.settled.wait()
                if deadline.cancelled_caught:
                    self._on_hang()
                    await pending.settled.wait()
            raise
        if pending.reply is None:
            raise LinkLost
        try:
            if error := pending.reply.get("error"):
                data = error["data"]
                raise error_from(data["code"], str(error["message"]), data.get("reason_code"))
            return call.parse_reply(pending.reply["result"])
        except (ValueError, LookupError, TypeError):
            raise HillclimbError(f"The reply to {call.method} is malformed.") from None
