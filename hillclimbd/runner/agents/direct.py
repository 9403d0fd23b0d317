"""What the direct models share: one streamed request, whose reply becomes the candidate."""

import email.utils
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model.outcomes import Failure
from hillclimbd.model.routes import AgentName, MixEntry, Route, Usage
from hillclimbd.runner.agents import markers
from hillclimbd.runner.agents.base import (
    LAST_REPLY,
    AgentCall,
    Variables,
    credential_of,
    find_key,
    url_from,
)
from hillclimbd.runner.agents.failures import CallFailed, classify, provider_fault
from hillclimbd.runner.agents.network import http_client
from hillclimbd.runner.agents.prices import list_price
from hillclimbd.runner.agents.providers import keys_of
from hillclimbd.runner.agents.replies import read_reply

if TYPE_CHECKING:
    import httpx2

Message = dict[str, str]

_BYTES_PER_TOKEN = 3.5
# Far more than any tokenizer puts in a token. It stops a server that ignores the limit.
_MOST_BYTES_PER_TOKEN = 32
# A parameter that a server may refuse, and the one to send in its place.
_STAND_INS = {
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": "max_tokens",
    "temperature": None,
    "stream_options": None,
}
_ABOUT_A_VALUE = re.compile(
    r"too (large|high)|at most|maximum|exceed|less than|range|>", re.IGNORECASE
)


class Refusal(Exception):
    """An SDK's error, reduced to what classifies it."""

    def __init__(self, status: int | None, body: object, headers: Mapping[str, str]) -> None:
        error = body.get("error", body) if isinstance(body, dict) else body
        self.details: dict[str, Any] = error if isinstance(error, dict) else {}
        super().__init__(str(self.details.get("message") or error or f"HTTP {status}"))
        self.status = status
        self.headers = headers

    @classmethod
    def broken(cls, error: BaseException) -> "Refusal":
        cause = error.__cause__ or error
        return cls(None, f"connection failed: {str(cause) or type(cause).__name__}", {})

    @property
    def failure(self) -> Failure:
        if self.headers.get("anthropic-ratelimit-unified-status") == "rejected":
            return "usage_window"
        return classify(self.status, f"{self} {self.details}")

    @property
    def retry_after_s(self) -> float | None:
        stated = self.headers.get("retry-after", "")
        reset = self.details.get("resets_at") or self.headers.get(
            "anthropic-ratelimit-unified-reset"
        )
        readings: tuple[Callable[[], float], ...] = (
            lambda: float(self.headers["retry-after-ms"]) / 1000,
            lambda: float(stated),
            lambda: email.utils.parsedate_to_datetime(stated).timestamp() - time.time(),
            lambda: float(reset or "") - time.time(),
        )
        for read in readings:
            with suppress(KeyError, ValueError, TypeError):
                if 0 < (seconds := read()) < 1e8:
                    return seconds
        return None


@dataclass
class Stream:
    """Gathers a reply as it comes."""

    job: AgentCall
    sent_bytes: int
    watchdog: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    pieces: list[str] = field(default_factory=list)
    received_bytes: int = 0
    begun: bool = False
    finished: bool = False
    truncated: bool = False
    # As the server last reported it.
    usage: Usage | None = None
    _at_block_start: bool = False

    def heard(self) -> None:
        self.watchdog.deadline = anyio.current_time() + (self.job.step.stall_limit_s or math.inf)

    def begin(self) -> None:
        """The server has taken the request, so from here on it costs something."""
        self.begun = True
        self.charge()

    def start_block(self) -> None:
        self._at_block_start = True

    def add(self, text: str, thinking: bool = False) -> None:
        if text and self._at_block_start:
            self._at_block_start = False
            if text.startswith(("`", "<")) and self.pieces and not self.pieces[-1].endswith("\n"):
                text = "\n" + text
        self.job.say(text)
        self.received_bytes += len(text.encode(errors="replace"))
        if text and not thinking:
            self.pieces.append(text)
        most = self.job.step.context.settings.generation.max_output_tokens
        if self.received_bytes > most * _MOST_BYTES_PER_TOKEN:
            raise CallFailed("bad_reply", "the server ignored generation.max_output_tokens")

    def charge(self) -> None:
        reported = self.usage if self.usage and self.usage.total else None
        if self.finished and reported:
            self.job.charge(reported)
        elif self.begun:
            known = reported or Usage(input=math.ceil(self.sent_bytes / _BYTES_PER_TOKEN))
            most = self.job.step.context.settings.generation.max_output_tokens
            output = min(math.ceil(self.received_bytes / _BYTES_PER_TOKEN), most)
            self.job.charge(known.model_copy(update={"output": output}), estimated=True)


def key_for(job: AgentCall) -> str:
    """The SDKs insist on a key, also for a server that needs none."""
    variable = job.step.route.key_variable
    return job.environment[variable].strip() if variable else "none"


class DirectModel(ABC):
    name: ClassVar[AgentName]
    default_url: ClassVar[str]
    url_variable: ClassVar[str]

    def __init__(self) -> None:
        # By server and model, the parameters that it has refused.
        self._refused: dict[tuple[str | None, str | None], list[str]] = {}

    @abstractmethod
    def load_sdk(self) -> None:
        """Import the SDK, which takes a second or so."""

    @abstractmethod
    def parameters(self, route: Route, max_output_tokens: int) -> dict[str, Any]:
        """Return a request's optional parameters, which are adapted if the model refuses them."""

    @abstractmethod
    async def request(
        self,
        http: "httpx2.AsyncClient",
        messages: list[Message],
        body: dict[str, Any],
        stream: Stream,
    ) -> None:
        """Feed `stream` from one request, or raise `Refusal`."""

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
        self.load_sdk()  # Now, rather than on the first call's time.
        return Route(
            agent=self.name,
            model=stated.model,
            base_url=url,
            key_variable=key,
            credential=credential_of(url, environment[key] if key else ""),
            payer=f"the key in {key}" if key else None,
            price=stated.price or list_price(stated.model, url),
        )

    async def write(self, job: AgentCall) -> None:
        messages = _conversation(job)
        await run_sync(self.load_sdk)
        stream = Stream(job, sum(len(message["content"].encode()) for message in messages))
        try:
            await self._listen(messages, stream)
        finally:
            stream.charge()
            job.say("\n")
        reply = "".join(stream.pieces).encode(errors="replace").decode()
        if reply.strip():
            (job.folder / LAST_REPLY).write_text(reply, encoding="utf-8")
        if stream.truncated:
            raise CallFailed("bad_reply", "the reply was cut off at generation.max_output_tokens")
        names = [*job.step.context.problem.solution, "params.json"]
        program = await run_sync(read_reply, reply, job.sources, names)
        for name, content in (program.files | dict.fromkeys(program.deleted, "")).items():
            try:
                markers.check_frame(job.sources.get(name, ""), content, name)
            except markers.MarkerError as error:
                raise CallFailed("bad_edit", f"the reply's {name} is refused: {error}") from None
        for name in program.deleted:
            (job.folder / name).unlink(missing_ok=True)
        for name, content in program.files.items():
            (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (job.folder / name).write_text(content, encoding="utf-8")
        (job.folder / "notes.md").write_text(program.notes, encoding="utf-8")

    async def _listen(self, messages: list[Message], stream: Stream) -> None:
        step = stream.job.step
        with anyio.move_on_after(step.time_limit_s), stream.watchdog:
            stream.heard()
            await self._request_adapting(messages, stream)
            if not stream.finished:
                raise provider_fault(step.route, "outage", "the reply broke off")
            return
        if stream.watchdog.cancelled_caught:
            silence = format_duration(step.stall_limit_s or 0)
            raise CallFailed("stall", f"the model stalled: it sent nothing for {silence}")
        limit = format_duration(step.context.settings.budget.agent_timeout_s)
        raise CallFailed("timeout", f"the model hit its timeout of {limit}")

    async def _request_adapting(self, messages: list[Message], stream: Stream) -> None:
        job, route = stream.job, stream.job.step.route
        refused = self._refused.setdefault((route.base_url, route.model), [])
        while True:
            body = self._body(job, refused)
            try:
                return await self._request_once(messages, body, stream)
            except Refusal as refusal:
                failure = refusal.failure
                culprit = _culprit(refusal, body) if failure == "bad_request" else None
                if culprit is None or stream.begun or not self._can_do_without(culprit, refused):
                    raise provider_fault(
                        route, failure, str(refusal), refusal.retry_after_s
                    ) from None
            if culprit not in refused:
                refused.append(culprit)
                stand_in = _STAND_INS[culprit]
                remedy = f"{stand_in} is sent in its place" if stand_in else "it is left out"
                notice = f"{route.label} refused the parameter {culprit}, so {remedy}."
                job.notice = f"{job.notice} {notice}" if job.notice else notice
                job.say(f"[{notice}]\n")

    async def _request_once(
        self, messages: list[Message], body: dict[str, Any], stream: Stream
    ) -> None:
        import httpx2

        try:
            http = await run_sync(http_client, stream.job.step.route, stream.job.environment)
        except (OSError, ValueError, ImportError) as error:
            raise Refusal(400, f"your proxy or SSL_CERT_FILE is unusable: {error}", {}) from None
        try:
            await self.request(http, messages, body, stream)
        except httpx2.HTTPError as error:
            raise Refusal.broken(error) from None
        except (ValueError, TypeError, AttributeError) as error:  # The SDKs check no stream.
            raise Refusal(502, f"the server sent a malformed reply ({error!r:.100})", {}) from None
        finally:
            with anyio.CancelScope(shield=True):
                await http.aclose()

    def _can_do_without(self, parameter: str, refused: list[str]) -> bool:
        """Without any limit on its output, a call's cost would have no ceiling."""
        return _STAND_INS[parameter] not in refused

    def _body(self, job: AgentCall, refused: list[str]) -> dict[str, Any]:
        generation = job.step.context.settings.generation
        body = self.parameters(job.step.route, generation.max_output_tokens)
        if generation.temperature is not None:
            body["temperature"] = generation.temperature
        for parameter in [name for name in refused if name in body]:
            value = body.pop(parameter)
            if stand_in := _STAND_INS[parameter]:
                body[stand_in] = value
        return body


def _culprit(refusal: Refusal, body: dict[str, Any]) -> str | None:
    """Return the parameter that the server does not know, as opposed to one with a bad value."""
    text = str(refusal)
    named = [name for name in _STAND_INS if name in body and name in f"{text} {refusal.details}"]
    if named and (_STAND_INS[named[0]] is None or not _ABOUT_A_VALUE.search(text)):
        return named[0]
    return None


def _conversation(job: AgentCall) -> list[Message]:
    messages = [{"role": "user", "content": job.prompt}]
    if job.step.repair and job.earlier_reply:
        complaint = (
            f"That could not be used: {job.step.repair}. Nothing was changed. Answer again, with"
            " edits to the original file or with the whole file."
        )
        messages += [
            {"role": "assistant", "content": job.earlier_reply},
            {"role": "user", "content": complaint},
        ]
    return messages
