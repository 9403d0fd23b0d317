"""A model provider on loopback whose every reply comes from a test's script.

It speaks OpenAI chat completions, OpenAI responses and Anthropic messages, streamed or not, well
enough for the real Claude Code, Codex and pi and for the official SDKs:

    def script(request):
        return Say("done") if request.tool_results else Shell("echo hi > solution.py")

    with ScriptedModel(script) as server:
        ...  # point the client at server.url, or at server.url + "/v1"
"""

import contextlib
import json
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self
from urllib.parse import urlsplit

Json = dict[str, Any]
Protocol = Literal["chat", "messages", "responses"]

# Matched by suffix, since clients put different prefixes in front.
_ENDPOINTS: dict[str, Protocol] = {
    "/chat/completions": "chat",
    "/messages": "messages",
    "/responses": "responses",
}
# The shell tools of Claude Code, Codex and pi, each with its argument for the command line.
_SHELL_TOOLS = {"Bash": "command", "exec_command": "cmd", "bash": "command"}


@dataclass(frozen=True)
class Request:
    number: int  # from 1, across restarts
    protocol: Protocol
    body: Json
    headers: dict[str, str]  # names in lower case
    time: float  # time.time() on arrival

    @property
    def key(self) -> str | None:
        """The bearer token, or else the x-api-key header."""
        bearer = self.headers.get("authorization", "").removeprefix("Bearer").strip()
        return bearer or self.headers.get("x-api-key")

    @property
    def text(self) -> str:
        """The system, developer and user text, without tool results or the model's own turns."""
        contents = [self.body.get("system"), self.body.get("instructions")]
        contents += [
            item.get("content")
            for item in self._conversation
            if item.get("role") in ("system", "developer", "user")
        ]
        return "\n".join(filter(None, map(_text_of, contents)))

    @property
    def tool_results(self) -> list[str]:
        results = []
        for item in self._conversation:
            content = item.get("content")
            if item.get("role") == "tool":
                results.append(content)
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                results.append(item["output"])
            elif isinstance(content, list):
                results += [b.get("content") for b in content if b.get("type") == "tool_result"]
        return [_text_of(result) for result in results]

    @property
    def _conversation(self) -> list[Json]:
        items = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or [] if "text" in part)


# Replies.


@dataclass(frozen=True)
class Say:
    """A text answer. None is null content; `truncated` stops it at the token limit."""

    text: str | None
    input_tokens: int = 100
    output_tokens: int = 20
    truncated: bool = False


@dataclass(frozen=True)
class Thinking:
    """A part of `Blocks`."""

    text: str = "Let me think."


@dataclass(frozen=True)
class RedactedThinking:
    """A part of `Blocks`."""

    data: str = "b3BhcXVl"


@dataclass(frozen=True)
class ToolCall:
    """A part of `Blocks`."""

    name: str
    arguments: Json | str  # a string is free-form input, which only the responses protocol has


@dataclass(frozen=True)
class Blocks:
    """An answer of any shape; a string is a text block. `Blocks([])` has no choices at all."""

    parts: Sequence[str | Thinking | RedactedThinking | ToolCall]
    input_tokens: int = 100
    output_tokens: int = 20
    truncated: bool = False


@dataclass(frozen=True)
class Shell:
    """A call of whichever shell tool the client offers. `arguments` adds to the tool's input."""

    command: str
    input_tokens: int = 100
    output_tokens: int = 20
    _: KW_ONLY
    text: str | None = None  # said before the call
    arguments: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Fail:
    """An HTTP error in the provider's shape. `extra` adds to the body's "error" object."""

    status: int
    message: str = ""
    type: str | None = None
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    extra: Json = field(default_factory=dict)


@dataclass(frozen=True)
class UsageWindow:
    """The 429 of a subscription that is used up until `resets_at`, in seconds since the epoch."""

    resets_at: float


@dataclass(frozen=True)
class Hang:
    """No answer at all, until the client leaves or the server stops."""


@dataclass(frozen=True)
class Drip:
    """A byte every `interval` seconds for ever, which defeats any timeout that is per read."""

    interval: float = 0.05


@dataclass(frozen=True)
class Cut:
    """An answer that gets as far as `text` before the connection drops."""

    text: str = "The answer is"
    input_tokens: int = 100
    # Claude Code never sees what arrives together with the drop.
    after_s: float = 0


@dataclass(frozen=True)
class Pings:
    """A model that thinks for so long with only pings or comment lines, and then answers."""

    seconds: float
    then: Say | Shell


@dataclass(frozen=True)
class Rewritten:
    """An answer whose stream has `old` replaced, for a field that only one test needs."""

    answer: Say | Shell
    old: str
    new: str


@dataclass(frozen=True)
class FailInStream:
    """An error as the only event of a stream whose status is 200."""

    error: Fail


Reply = Say | Blocks | Shell | Fail | UsageWindow | Hang | Drip | Cut
Reply |= Pings | Rewritten | FailInStream


def _as_blocks(reply: Say | Blocks | Shell, request: Request) -> Blocks:
    if isinstance(reply, Blocks):
        return reply
    parts: list[str | Thinking | RedactedThinking | ToolCall]
    parts = [] if reply.text is None else [reply.text]
    if isinstance(reply, Say):
        if not parts and request.protocol == "chat":
            parts.append(RedactedThinking())  # chat cannot show it: a choice with null content
        return Blocks(parts, reply.input_tokens, reply.output_tokens, reply.truncated)
    return Blocks([*parts, _shell_call(reply, request)], reply.input_tokens, reply.output_tokens)


def _shell_call(shell: Shell, request: Request) -> ToolCall:
    offered = [tool.get("function", tool).get("name") for tool in request.body.get("tools") or []]
    for name, parameter in _SHELL_TOOLS.items():
        if name in offered:
            return ToolCall(name, {parameter: shell.command, **shell.arguments})
    if any(item.get("type") == "additional_tools" for item in request._conversation):
        # With its default model, Codex offers its shell only from inside a JavaScript tool.
        arguments = json.dumps({"cmd": shell.command, **shell.arguments})
        return ToolCall("exec", f"text((await tools.exec_command({arguments})).output)")
    raise ValueError(f"request {request.number} offers no shell tool, only {offered}")


def _as_failure(window: UsageWindow, protocol: Protocol) -> Fail:
    resets_at = int(window.resets_at)
    if protocol == "messages":
        headers = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": str(resets_at),
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
        }
        return Fail(429, "This request would exceed your account's rate limit.", headers=headers)
    extra = {"plan_type": "plus", "resets_at": resets_at}
    return Fail(429, "The usage limit has been reached", "usage_limit_reached", extra=extra)


# Wire formats. Each renders an answer twice: as one document, and as the events of a stream.

_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _error_body(fail: Fail, protocol: Protocol) -> Json:
    if protocol == "messages":
        fallback = "api_error" if fail.status >= 500 else "invalid_request_error"
        kind = fail.type or _ANTHROPIC_ERRORS.get(fail.status, fallback)
        return {"type": "error", "error": {"type": kind, "message": fail.message, **fail.extra}}
    kind = fail.type or ("server_error" if fail.status >= 500 else "invalid_request_error")
    error = {"message": fail.message, "type": kind, "param": None, "code": fail.code}
    return {"error": error | fail.extra}


def _halves(text: str) -> tuple[str, str]:
    """Text travels in two deltas, to catch a client that keeps only one."""
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(answer: Blocks, request: Request) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": None}
    deltas = [message.copy()]
    for index, part in enumerate(answer.parts):
        match part:
            case str():
                message["content"] = (message["content"] or "") + part
                deltas += [{"content": half} for half in _halves(part)]
            case Thinking(text):
                message["reasoning_content"] = message.get("reasoning_content", "") + text
                deltas.append({"reasoning_content": text})
            case ToolCall(name, arguments):
                function = {"name": name, "arguments": json.dumps(arguments)}
                call = {"id": _id("call", request, index), "type": "function", "function": function}
                calls = message.setdefault("tool_calls", [])
                deltas.append({"tool_calls": [{"index": len(calls), **call}]})
                calls.append(call)

    reason = "length" if answer.truncated else "tool_calls" if "tool_calls" in message else "stop"
    usage = {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
    head = {
        "id": _id("chatcmpl", request),
        "created": int(request.time),
        "model": request.body.get("model"),
    }
    chunk = head | {"object": "chat.completion.chunk"}
    choices, events = [], []
    if answer.parts:
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        steps = [*((delta, None) for delta in deltas), ({}, reason)]
        events = [
            chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
            for delta, finish in steps
        ]
    # As at OpenAI, a client that forgets to ask for usage gets none.
    if (request.body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, events


def _messages(answer: Blocks, request: Request) -> tuple[Json, list[Json]]:
    content: list[Json] = []
    events: list[Json] = []
    for index, part in enumerate(answer.parts):
        block: Json
        match part:
            case str():
                block = {"type": "text", "text": part}
                opening = block | {"text": ""}
                deltas = [{"type": "text_delta", "text": half} for half in _halves(part)]
            case Thinking(text):
                block = {"type": "thinking", "thinking": text, "signature": "c2lnbmVk"}
                opening = block | {"thinking": "", "signature": ""}
                deltas = [
                    {"type": "thinking_delta", "thinking": text},
                    {"type": "signature_delta", "signature": block["signature"]},
                ]
            case RedactedThinking(data):
                block = opening = {"type": "redacted_thinking", "data": data}
                deltas = []
            case ToolCall(name, arguments):
                call_id = _id("toolu", request, index)
                block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
                opening = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
        content.append(block)
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})

    calls = any(isinstance(part, ToolCall) for part in answer.parts)
    reason = "max_tokens" if answer.truncated else "tool_use" if calls else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    start: Json = {
        "id": _id("msg", request),
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model"),
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        # As at Anthropic, the true output count comes only at the end of the stream.
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": 1},
    }
    output = {"output_tokens": answer.output_tokens}
    return start | stop | {"content": content, "usage": start["usage"] | output}, [
        {"type": "message_start", "message": start},
        *events,
        {"type": "message_delta", "delta": stop, "usage": output},
        {"type": "message_stop"},
    ]


def _responses(answer: Blocks, request: Request) -> tuple[Json, list[Json]]:
    output: list[Json] = []
    events: list[Json] = []
    for index, part in enumerate(answer.parts):
        item: Json = {"id": _id("item", request, index)}
        opening: Json = {}
        inner: list[Json] = []
        match part:
            case str():
                text = {"type": "output_text", "text": part, "annotations": []}
                item |= {"type": "message", "role": "assistant", "content": [text]}
                item["status"] = "completed"
                opening = {"content": [], "status": "in_progress"}
                inner = [
                    {"type": "response.content_part.added", "part": text | {"text": ""}},
                    *({"type": "response.output_text.delta", "delta": h} for h in _halves(part)),
                    {"type": "response.output_text.done", "text": part},
                    {"type": "response.content_part.done", "part": text},
                ]
            case Thinking(thought):
                summary = {"type": "summary_text", "text": thought}
                item |= {"type": "reasoning", "summary": [summary]}
            case RedactedThinking(data):
                item |= {"type": "reasoning", "summary": [], "encrypted_content": data}
            case ToolCall(name, str(source)):
                item |= {"type": "custom_tool_call", "name": name, "input": source}
                item["call_id"] = _id("call", request, index)
            case ToolCall(name, arguments):
                item |= {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
                item["call_id"] = _id("call", request, index)
        output.append(item)
        place = {"output_index": index}
        events.append({"type": "response.output_item.added", "item": item | opening, **place})
        events += [event | place | {"item_id": item["id"], "content_index": 0} for event in inner]
        events.append({"type": "response.output_item.done", "item": item, **place})

    start: Json = {
        "id": _id("resp", request),
        "object": "response",
        "created_at": int(request.time),
        "model": request.body.get("model"),
        "status": "in_progress",
        "output": [],
    }
    status = "incomplete" if answer.truncated else "completed"
    response = start | {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
        "output": output,
        "usage": {
            "input_tokens": answer.input_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": answer.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.input_tokens + answer.output_tokens,
        },
    }
    events.insert(0, {"type": "response.created", "response": start})
    events.append({"type": f"response.{status}", "response": response})
    return response, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _id(prefix: str, request: Request, index: int = 0) -> str:
    return f"{prefix}_{request.number}_{index}"


_FORMATS = {"chat": _chat, "messages": _messages, "responses": _responses}
# How many frames of a one-text stream it takes to deliver the text and nothing after it.
_FRAMES_THROUGH_TEXT = {"chat": 3, "messages": 4, "responses": 5}


def _frames(answer: Blocks, request: Request) -> Iterator[bytes]:
    """The body of a 200, in the pieces in which it is sent."""
    document, events = _FORMATS[request.protocol](answer, request)
    if not request.body.get("stream"):
        yield json.dumps(document).encode()
    elif request.protocol == "chat":
        yield from (f"data: {json.dumps(event)}\n\n".encode() for event in events)
        yield b"data: [DONE]\n\n"
    else:
        yield from (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events)


# The server.


class _Handler(BaseHTTPRequestHandler):
    # Chunked bodies let a client tell a dropped connection from a finished answer.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Listener"

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # tests kill clients all the time
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        pass

    def do_GET(self) -> None:
        if self.headers.get("upgrade") == "websocket":
            # Codex takes a 426 as "use HTTP", where it would retry anything else for seconds.
            self._send_error(Fail(426, "no WebSockets here"), "responses")
        else:
            self._send_error(Fail(404, f"no such endpoint: {self.path}"), "chat")

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        payload = self.rfile.read(length)
        if len(payload) < length:
            raise ConnectionAbortedError
        path = urlsplit(self.path).path
        protocol = next((p for suffix, p in _ENDPOINTS.items() if path.endswith(suffix)), None)
        if protocol is None:
            self.do_GET()
            return
        model = self.server.model
        try:
            headers = {name.lower(): value for name, value in self.headers.items()}
            if encoding := headers.get("content-encoding"):
                # Codex with a ChatGPT login needs features.enable_request_compression=false.
                raise ValueError(f"cannot read a {encoding} body: turn compression off")
            request = model._record(protocol, json.loads(payload), headers)
            self._send(model.script(request), request)
        except ConnectionError:
            raise
        except BaseException as error:  # noqa: BLE001 - pytest.fail raises no plain Exception
            model._errors.append(error)
            # No client retries a 400, so the test ends soon and reports the cause.
            self._send_error(Fail(400, f"the script failed: {error!r}"), protocol)

    def _send(self, reply: Reply, request: Request) -> None:
        match reply:
            case Say() | Blocks() | Shell():
                frames = list(_frames(_as_blocks(reply, request), request))
                self._begin_answer(request)
                self._send_chunks(*frames, b"")
            case Pings(seconds, answer):
                first, *rest = _frames(_as_blocks(answer, request), request)
                ping = b'event: ping\ndata: {"type": "ping"}\n\n'
                self._begin_answer(request)
                self._send_chunks(first)
                until = time.monotonic() + seconds
                while time.monotonic() < until and not self._wait_for_hangup(0.1):
                    self._send_chunks(ping if request.protocol == "messages" else b": wait\n\n")
                self._send_chunks(*rest, b"")
            case Rewritten(answer, old, new):
                stream = b"".join(_frames(_as_blocks(answer, request), request)).decode()
                assert old in stream
                self._begin_answer(request)
                self._send_chunks(stream.replace(old, new).encode(), b"")
            case FailInStream(error):
                body = _error_body(error, request.protocol)
                if request.protocol == "responses":
                    body = {"type": "response.failed", "response": body}
                named = f"event: {body['type']}\n" if "type" in body else ""
                self._begin_answer(request)
                self._send_chunks(f"{named}data: {json.dumps(body)}\n\n".encode(), b"")
            case Fail():
                self._send_error(reply, request.protocol)
            case UsageWindow():
                self._send_error(_as_failure(reply, request.protocol), request.protocol)
            case Hang():
                self.close_connection = True
                self._wait_for_hangup(None)
            case Drip(interval):
                self._begin_answer(request)
                # Blank lines mean nothing, both between events and in front of a JSON document.
                while not self._wait_for_hangup(interval):
                    self._send_chunks(b"\n")
            case Cut(text, input_tokens, after_s):
                frames = list(_frames(Blocks([text], input_tokens), request))
                self._begin_answer(request)
                if request.body.get("stream"):
                    self._send_chunks(*frames[: _FRAMES_THROUGH_TEXT[request.protocol]])
                else:
                    self._send_chunks(frames[0][: len(frames[0]) // 2])
                self._wait_for_hangup(after_s)
            case _:
                raise TypeError(f"not a reply: {reply!r}")

    def _send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        # One request per connection: no client can find a stale one in its pool after a restart.
        for name, value in {"connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_error(self, fail: Fail, protocol: Protocol) -> None:
        body = json.dumps(_error_body(fail, protocol)).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        self._send_head(fail.status, {**headers, **fail.headers})
        self.wfile.write(body)

    def _begin_answer(self, request: Request) -> None:
        kind = "text/event-stream" if request.body.get("stream") else "application/json"
        self._send_head(200, {"content-type": kind, "transfer-encoding": "chunked"})

    def _send_chunks(self, *chunks: bytes) -> None:
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def _wait_for_hangup(self, timeout: float | None) -> bool:
        """Whether the client left, or the server stopped, within `timeout` seconds."""
        poller = select.poll()
        poller.register(self.connection, select.POLLRDHUP)
        return bool(poller.poll(None if timeout is None else timeout * 1000))


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512  # the default of 5 would delay a burst of agents by whole seconds

    def __init__(self, model: "ScriptedModel", port: int) -> None:
        self.model = model
        self._connections: set[socket.socket] = set()
        self._closing = False
        super().__init__(("127.0.0.1", port), _Handler)
        self._thread = threading.Thread(target=self._accept, name="scripted-model", daemon=True)
        self._thread.start()

    def _accept(self) -> None:
        while not self._closing:  # serve_forever would poll, and so be slow to stop
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().shutdown_request(request)

    def close(self) -> None:
        self._closing = True
        self.socket.shutdown(socket.SHUT_RDWR)  # wakes the accepting thread
        self._thread.join()
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):  # its handler got there first
                connection.shutdown(socket.SHUT_RDWR)


class ScriptedModel:
    """Answers each request with `script(request)`, which runs in its own thread and may block.

    An exception in the script is a 400 for the client, and is raised again on leaving the `with`.
    """

    def __init__(self, script: Callable[[Request], Reply]) -> None:
        self.script = script
        self.requests: list[Request] = []
        self._arrival = threading.Condition()
        self._errors: list[BaseException] = []
        self._listener: _Listener | None = None
        self._port = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}"

    def start(self) -> None:
        """Listens, on the same port as before if there was one."""
        if self._listener is None:
            self._listener = _Listener(self, self._port)
            self._port = self._listener.server_port

    def stop(self) -> None:
        """Refuses new connections and drops the live ones, as a provider's outage would."""
        if self._listener is not None:
            self._listener.close()
            self._listener = None

    def wait_for_requests(self, count: int, timeout: float = 60) -> list[Request]:
        """Blocks until `count` requests have arrived in all, answered or not."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"{len(self.requests)} of {count} requests in {timeout} s")
            return self.requests[:count]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._errors:
            raise self._errors[0]

    def _record(self, protocol: Protocol, body: Json, headers: dict[str, str]) -> Request:
        with self._arrival:
            request = Request(len(self.requests) + 1, protocol, body, headers, time.time())
            self.requests.append(request)
            self._arrival.notify_all()
        return request
