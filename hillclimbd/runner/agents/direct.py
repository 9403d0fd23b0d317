"""The base class of direct models: one streamed request, whose reply becomes the candidate."""

import functools
import importlib
import re
import ssl
import urllib.request
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, cast
from urllib.parse import urlsplit

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model.routes import MixEntry, Route
from hillclimbd.model.text_encoding import encode_like
from hillclimbd.runner.agents import markers, prices, replies
from hillclimbd.runner.agents.base import (
    LAST_REPLY,
    MODEL_SETTINGS,
    NOTES,
    Agent,
    AgentCall,
    Variables,
)
from hillclimbd.runner.agents.failures import SMALL_CONTEXT, CallFailed, provider_fault
from hillclimbd.runner.agents.providers import credential_of, find_key, keys_of, url_from
from hillclimbd.runner.agents.stream import ApiError, Stream
from hillclimbd.runner.sandbox.durable_files import write_durably
from hillclimbd.runner.sandbox.untrusted_files import Unusable, read_regular

if TYPE_CHECKING:
    import httpx2

Body = dict[str, Any]

# Holds a reply from when it is paid for until it has been read.
_UNREAD_REPLY, _MAX_REPLY_BYTES = ".reply.unread", 1 << 26
# A parameter that a server may refuse, and the one to send in its place.
_ALTERNATIVES = {
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": "max_tokens",
    "temperature": None,
    "stream_options": None,
}
_ABOUT_A_VALUE = re.compile(
    r"too (large|high)|at most|maximum|exceed|less than|range|>", re.IGNORECASE
)


class DirectModel(Agent):
    kind = "direct"
    settings = MODEL_SETTINGS
    default_url: ClassVar[str]
    # Importing it takes a second or so, and is put off until the agent is used.
    sdk_module: ClassVar[str]

    def __init__(self) -> None:
        # By server and model, the parameters that it has refused.
        self._refused: dict[tuple[str | None, str | None], list[str]] = {}

    def parameters(self, stream: Stream) -> Body:
        """Return a request's optional parameters, which are adapted if the model refuses them."""
        return {}

    @abstractmethod
    async def request(self, http: "httpx2.AsyncClient", body: Body, stream: Stream) -> None:
        """Feed `stream` from one request, or raise `ApiError`."""

    def route(self, stated: MixEntry, environment: Variables) -> Route:
        url = stated.base_url or url_from(environment, self.url_variable) or self.default_url
        usual = keys_of(url) + keys_of(self.default_url)
        key = find_key(stated, usual, environment)
        if key is None and keys_of(url):
            raise FailedPrecondition(
                f"The {self.name} agent has no key. Set {usual[0]} or put it in .env; for a server"
                " of your own, give --base-url."
            )
        if not stated.model:
            raise InvalidArgument(f"The {self.name} agent needs a model. Add --model NAME.")
        importlib.import_module(self.sdk_module)  # Now, so that the first call is not delayed.
        route = Route(
            agent=self.name,
            model=stated.model,
            base_url=url,
            key_variable=key,
            credential=credential_of(url, environment[key] if key else ""),
            payer=f"the key in {key}" if key else None,
            price=stated.price,
        )
        return prices.with_price(route)

    async def answer(self, job: AgentCall) -> None:
        for module in self.sdk_module, "genai_prices":
            await run_sync(importlib.import_module, module)
        stream = Stream(job)
        try:
            await self._request_in_time(stream)
        finally:
            stream.charge()
            job.say("\n")
        job.last_message = "".join(stream.pieces).encode(errors="replace").decode()
        if job.last_message.strip():
            (job.records / LAST_REPLY).write_text(job.last_message, encoding="utf-8")
        if stream.lacks_context:
            job.tell_user(
                f"{stream.route.label} seems to cut prompts or replies short. {SMALL_CONTEXT}"
            )
        if stream.refusal is not None:
            raise provider_fault(self, stream.route, "refused", stream.refusal)
        if stream.truncated:
            limit = (
                "the server's context" if stream.lacks_context else "generation.max_output_tokens"
            )
            raise CallFailed("bad_reply", f"the reply was cut off at {limit}")

    async def write(self, job: AgentCall) -> None:
        """If the runner dies over a reply, the next call reads that and asks for no other."""
        unread = job.records / _UNREAD_REPLY
        try:
            reply = read_regular(unread, _MAX_REPLY_BYTES).decode()
        except Unusable:
            await self.answer(job)
            reply, job.last_message = job.last_message, ""
            with anyio.CancelScope(shield=True), suppress(OSError):
                await run_sync(write_durably, unread, reply.encode())
        with anyio.CancelScope(shield=True):
            try:
                await run_sync(_apply_reply, job, reply)
            finally:
                unread.unlink(missing_ok=True)

    async def _request_in_time(self, stream: Stream) -> None:
        step = stream.job.step
        with anyio.move_on_after(step.time_limit_s), stream.watchdog:
            stream.reset_watchdog()
            await self._request_adapting(stream)
            if not stream.finished:
                raise provider_fault(self, step.route, "outage", "the reply broke off")
            return
        if stream.watchdog.cancelled_caught:
            silence = format_duration(step.stall_limit_s or 0)
            raise CallFailed("stall", f"the model stalled: it sent nothing for {silence}")
        limit = format_duration(step.context.settings.budget.agent_timeout_s)
        raise CallFailed("timeout", f"the model hit its timeout of {limit}")

    async def _request_adapting(self, stream: Stream) -> None:
        job, route = stream.job, stream.route
        refused = self._refused.setdefault((route.base_url, route.model), [])
        while True:
            body = self._body(stream, refused)
            try:
                return await self._request_once(body, stream)
            except ApiError as error:
                failure = error.failure
                unknown = _unknown_parameter(error, body) if failure == "bad_request" else None
                # Without any limit on its output, a call's cost would have no ceiling.
                if unknown is None or stream.begun or _ALTERNATIVES[unknown] in refused:
                    wait_s, stream.was_declined = error.retry_after_s, error.is_from_server
                    raise provider_fault(self, route, failure, str(error), wait_s) from None
            if unknown not in refused:
                refused.append(unknown)
                alternative = _ALTERNATIVES[unknown]
                remedy = f"{alternative} is sent in its place" if alternative else "it is left out"
                notice = f"{route.label} refused the parameter {unknown}, so {remedy}."
                job.tell_user(notice)
                job.say(f"[{notice}]\n")

    async def _request_once(self, body: Body, stream: Stream) -> None:
        import httpx2

        try:
            http = await run_sync(_http_client, stream.route, stream.job.environment)
        except (OSError, ValueError, ImportError) as error:
            raise ApiError(400, f"your proxy or SSL_CERT_FILE is unusable: {error}", {}) from None
        http.event_hooks = {"response": [functools.partial(_watch_bytes, stream)]}
        try:
            await self.request(http, body, stream)
        except httpx2.HTTPError as error:
            raise ApiError.of_connection(error) from None
        except (ValueError, TypeError, AttributeError) as error:  # The SDKs check no stream.
            raise ApiError(502, f"the server sent a malformed reply ({error!r:.100})", {}) from None
        finally:
            with anyio.CancelScope(shield=True):
                await http.aclose()

    def _body(self, stream: Stream, refused: list[str]) -> Body:
        body, generation = self.parameters(stream), stream.job.step.context.settings.generation
        if generation.temperature is not None:
            body["temperature"] = generation.temperature
        for parameter in [name for name in refused if name in body]:
            value = body.pop(parameter)
            if alternative := _ALTERNATIVES[parameter]:
                body[alternative] = value
        return body


def _apply_reply(job: AgentCall, reply: str) -> None:
    problem = job.step.context.problem
    names = [] if problem.repository else [*problem.solution, "params.json"]
    program = replies.read_reply(reply, job.sources, names)
    contents = {}
    for name, text in (program.files | dict.fromkeys(program.deleted, "")).items():
        try:
            if problem.repository and name in job.sources:
                contents[name] = encode_like(text, (job.folder / name).read_bytes())
            else:
                markers.check_frame(job.sources.get(name, ""), text, name)
                contents[name] = text.encode()
        except (markers.MarkerError, UnicodeEncodeError) as error:
            raise CallFailed("bad_edit", f"the reply's {name} is refused: {error}") from None
    for name in program.deleted:
        (job.folder / name).unlink(missing_ok=True)
    for name in program.files:
        (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (job.folder / name).write_bytes(contents[name])
    (job.records / NOTES).write_text(program.notes, encoding="utf-8")


def _unknown_parameter(error: ApiError, body: Body) -> str | None:
    """Return the parameter that the server does not know, as opposed to one with a bad value."""
    text = str(error)
    named = [name for name in _ALTERNATIVES if name in body and name in f"{text} {error.details}"]
    if named and (_ALTERNATIVES[named[0]] is None or not _ABOUT_A_VALUE.search(text)):
        return named[0]
    return None


async def _watch_bytes(stream: Stream, response: "httpx2.Response") -> None:
    """The SDKs swallow pings and comment lines, which show that the model is still thinking."""
    import httpx2

    inner = cast(httpx2.AsyncByteStream, response.stream)

    class Watched(httpx2.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for piece in inner:
                stream.reset_watchdog()
                yield piece

        async def aclose(self) -> None:
            await inner.aclose()

    response.stream = Watched()


def _http_client(route: Route, environment: Variables) -> "httpx2.AsyncClient":
    """The proxy and the certificates are the submitter's, which the SDK cannot see by itself.

    Each call gets a new connection, because some servers close theirs without saying so.
    """
    import httpx2

    url = urlsplit(route.base_url or "")
    proxies = {
        name.lower().removesuffix("_proxy"): value
        for name, value in sorted(environment.items())
        if name.lower().endswith("_proxy")
    }
    bypassed = urllib.request.proxy_bypass_environment(url.netloc, proxies)  # type: ignore[attr-defined]
    proxy = None if bypassed else proxies.get(url.scheme) or proxies.get("all")
    tls = _tls_context(environment.get("SSL_CERT_FILE"), environment.get("SSL_CERT_DIR"))
    return httpx2.AsyncClient(proxy=proxy or None, verify=tls, trust_env=False, timeout=None)


@functools.cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file or None, capath=folder or None)
