"""The base class of direct models: one streamed request, whose reply becomes the candidate."""

import email.utils
import functools
import importlib
import math
import re
import ssl
import time
import urllib.request
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model.documents import encode_like
from hillclimbd.model.outcomes import Failure
from hillclimbd.model.prompt_templates import render
from hillclimbd.model.routes import MixEntry, Route, Usage
from hillclimbd.runner.agents import markers, prices, replies
from hillclimbd.runner.agents.base import (
    LAST_REPLY,
    MODEL_SETTINGS,
    NOTES,
    Agent,
    AgentCall,
    Variables,
)
from hillclimbd.runner.agents.failures import CallFailed, classify, provider_fault
from hillclimbd.runner.agents.providers import credential_of, find_key, keys_of, url_from

if TYPE_CHECKING:
    import httpx2

Body = dict[str, Any]

_BYTES_PER_TOKEN = 3.5
# Far more than any tokenizer puts in a token. It stops a server that ignores the limit.
_MOST_BYTES_PER_TOKEN = 32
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


class ApiError(Exception):
    """An error from either SDK, with the status, body and headers that classify it."""

    def __init__(self, status: int | None, body: object, headers: Mapping[str, str]) -> None:
        error = body.get("error", body) if isinstance(body, dict) else body
        self.details: dict[str, Any] = error if isinstance(error, dict) else {}
        super().__init__(str(self.details.get("message") or error or f"HTTP {status}"))
        self.status = status
        self.headers = headers

    @classmethod
    def of_connection(cls, error: BaseException) -> "ApiError":
        cause = error.__cause__ or error
        return cls(None, f"connection failed: {str(cause) or type(cause).__name__}", {})

    @property
    def failure(self) -> Failure:
        if self.headers.get("anthropic-ratelimit-unified-status") == "rejected":
            return "usage_window"
        return classify(self.status, f"{self} {self.details}")

    @property
    def retry_after_s(self) -> float | None:
        headers, stated = self.headers, self.headers.get("retry-after", "")
        reset = self.details.get("resets_at") or headers.get("anthropic-ratelimit-unified-reset")
        readings: tuple[Callable[[], float], ...] = (
            lambda: float(headers["retry-after-ms"]) / 1000,
            lambda: float(stated),
            lambda: email.utils.parsedate_to_datetime(stated).timestamp() - time.time(),
            lambda: float(reset or "") - time.time(),
        )
        for read in readings:
            with suppress(KeyError, ValueError, TypeError):
                if 0 < (seconds := read()) < 1e8:
                    return seconds
        return None


class Stream:
    """One call's request, and its reply as it arrives."""

    def __init__(self, job: AgentCall) -> None:
        self.job = job
        self.route = route = job.step.route
        self.messages = _conversation(job)
        self.max_tokens = job.step.max_output_tokens
        # The SDKs insist on a key, also for a server that needs none.
        self.key = job.environment[route.key_variable].strip() if route.key_variable else "none"
        self.watchdog = anyio.CancelScope()
        self.pieces: list[str] = []
        self.received_bytes = 0
        self.begun = self.finished = self.truncated = self.at_block_start = False
        # As the server last reported it.
        self.usage: Usage | None = None

    def reset_watchdog(self) -> None:
        self.watchdog.deadline = anyio.current_time() + (self.job.step.stall_limit_s or math.inf)

    def begin(self) -> None:
        """The server has taken the request, so from here on it costs something."""
        self.begun = True
        self.charge()

    def add(self, text: str, thinking: bool = False) -> None:
        if text and self.at_block_start:
            self.at_block_start = False
            if text.startswith(("`", "<")) and self.pieces and not self.pieces[-1].endswith("\n"):
                text = "\n" + text
        self.job.say(text)
        self.received_bytes += len(text.encode(errors="replace"))
        if text and not thinking:
            self.pieces.append(text)
        if self.received_bytes > self.max_tokens * _MOST_BYTES_PER_TOKEN:
            raise CallFailed("bad_reply", "the server ignored generation.max_output_tokens")

    def charge(self) -> None:
        reported = self.usage if self.usage and self.usage.total else None
        if self.finished and reported:
            self.job.charge(reported)
        elif self.begun:
            sent_bytes = sum(len(message["content"].encode()) for message in self.messages)
            known = reported or Usage(input=math.ceil(sent_bytes / _BYTES_PER_TOKEN))
            output = min(math.ceil(self.received_bytes / _BYTES_PER_TOKEN), self.max_tokens)
            self.job.charge(known.model_copy(update={"output": output}), estimated=True)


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
        return Route(
            agent=self.name,
            model=stated.model,
            base_url=url,
            key_variable=key,
            credential=credential_of(url, environment[key] if key else ""),
            payer=f"the key in {key}" if key else None,
            price=stated.price or prices.list_price(stated.model, url),
        )

    async def answer(self, job: AgentCall) -> None:
        await run_sync(importlib.import_module, self.sdk_module)
        stream = Stream(job)
        try:
            await self._request_in_time(stream)
        finally:
            stream.charge()
            job.say("\n")
        job.last_message = "".join(stream.pieces).encode(errors="replace").decode()
        if job.last_message.strip():
            (job.records / LAST_REPLY).write_text(job.last_message, encoding="utf-8")
        if stream.truncated:
            raise CallFailed("bad_reply", "the reply was cut off at generation.max_output_tokens")

    async def write(self, job: AgentCall) -> None:
        await self.answer(job)
        problem, reply, job.last_message = job.step.context.problem, job.last_message, ""
        names = [] if problem.repository else [*problem.solution, "params.json"]
        program = await run_sync(replies.read_reply, reply, job.sources, names)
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
                    wait_s = error.retry_after_s
                    raise provider_fault(self, route, failure, str(error), wait_s) from None
            if unknown not in refused:
                refused.append(unknown)
                alternative = _ALTERNATIVES[unknown]
                remedy = f"{alternative} is sent in its place" if alternative else "it is left out"
                notice = f"{route.label} refused the parameter {unknown}, so {remedy}."
                job.notice = f"{job.notice} {notice}" if job.notice else notice
                job.say(f"[{notice}]\n")

    async def _request_once(self, body: Body, stream: Stream) -> None:
        import httpx2

        try:
            http = await run_sync(_http_client, stream.route, stream.job.environment)
        except (OSError, ValueError, ImportError) as error:
            raise ApiError(400, f"your proxy or SSL_CERT_FILE is unusable: {error}", {}) from None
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


def _unknown_parameter(error: ApiError, body: Body) -> str | None:
    """Return the parameter that the server does not know, as opposed to one with a bad value."""
    text = str(error)
    named = [name for name in _ALTERNATIVES if name in body and name in f"{text} {error.details}"]
    if named and (_ALTERNATIVES[named[0]] is None or not _ABOUT_A_VALUE.search(text)):
        return named[0]
    return None


def _conversation(job: AgentCall) -> list[dict[str, str]]:
    messages = [{"role": "user", "content": job.prompt}]
    if job.step.repair and job.earlier_reply:
        messages += [
            {"role": "assistant", "content": job.earlier_reply},
            {"role": "user", "content": render("repair", fault=job.step.repair)},
        ]
    return messages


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
