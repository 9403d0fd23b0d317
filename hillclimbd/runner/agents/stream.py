"""A direct model's reply as it arrives, what it costs, and the errors that can end it."""

import email.utils
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio

from hillclimbd.model.outcomes import Failure
from hillclimbd.model.prompt_templates import render
from hillclimbd.model.routes import Usage
from hillclimbd.runner.agents import prices
from hillclimbd.runner.agents.base import BYTES_PER_TOKEN, AgentCall
from hillclimbd.runner.agents.failures import CallFailed, classify

# Far more than any tokenizer puts in a token. It stops a server that ignores the limit.
_MOST_BYTES_PER_TOKEN = 32
# A server that counts so few tokens has cut the prompt. At a round count, less shows it.
_BYTES_PER_TOKEN_WHEN_CUT, _BYTES_PER_TOKEN_AT_ROUND_COUNT = 8, 4.5
_SMALLEST_CONTEXT, _NEAR_TOKENS = 500, 8


class ApiError(Exception):
    """An error from either SDK, with the status, body and headers that classify it."""

    def __init__(self, status: int | None, body: object, headers: Mapping[str, str]) -> None:
        error = body.get("error", body) if isinstance(body, dict) else body
        self.details: dict[str, Any] = error if isinstance(error, dict) else {}
        super().__init__(str(self.details.get("message") or error or f"HTTP {status}"))
        self.status = status
        self.headers = headers
        self.is_from_server = bool(self.details)

    @classmethod
    def of_connection(cls, error: BaseException) -> "ApiError":
        cause = error.__cause__ or error
        return cls(None, f"connection failed: {str(cause) or type(cause).__name__}", {})

    @property
    def failure(self) -> Failure:
        if self.headers.get("anthropic-ratelimit-unified-status") == "rejected":
            return "usage_window"
        return classify(self.status, f"{self} {self.details}", self.retry_after_s)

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
        # The server ended it with an error of its own.
        self.was_declined = False
        # The reason, if the model or its provider would not answer this prompt.
        self.refusal: str | None = None
        # As the server last reported them.
        self.usage: Usage | None = None
        self.cost_usd: float | None = None
        self._sent_bytes = sum(len(message["content"].encode()) for message in self.messages)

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
            cost_usd = self.cost_usd or prices.cost_of(self.route, reported)
            self.job.charge(reported, cost_usd)
        elif self.was_declined and not (self.received_bytes or reported):
            self.job.charge(Usage(), 0.0)
        elif self.begun:
            known = reported or Usage(input=math.ceil(self._sent_bytes / BYTES_PER_TOKEN))
            output = min(math.ceil(self.received_bytes / BYTES_PER_TOKEN), self.max_tokens)
            usage = known.model_copy(update={"output": output})
            self.job.charge(usage, prices.cost_of(self.route, usage), estimated=True)

    @property
    def lacks_context(self) -> bool:
        """Whether the server's counts show that it cut the prompt or the reply, without a word."""
        if not self.usage or self.usage.total < _SMALLEST_CONTEXT:
            return False
        sent = self.usage.sent
        is_round = any(-sent % size < _NEAR_TOKENS for size in (1000, 1024))
        most = _BYTES_PER_TOKEN_AT_ROUND_COUNT if is_round else _BYTES_PER_TOKEN_WHEN_CUT
        cut_reply = self.truncated and self.usage.output < self.max_tokens - _NEAR_TOKENS
        return cut_reply or (sent >= _SMALLEST_CONTEXT and self._sent_bytes > most * sent)


def _conversation(job: AgentCall) -> list[dict[str, str]]:
    messages = [{"role": "user", "content": job.prompt}]
    if job.step.repair and job.earlier_reply:
        messages += [
            {"role": "assistant", "content": job.earlier_reply},
            {"role": "user", "content": render("repair", fault=job.step.repair)},
        ]
    return messages
