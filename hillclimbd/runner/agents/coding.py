"""The base class of coding agents: a headless CLI whose JSON events become a transcript."""

import importlib
import json
import math
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.outcomes import Failure
from hillclimbd.model.routes import MixEntry, Route, Usage
from hillclimbd.runner.agents import prices
from hillclimbd.runner.agents.base import (
    BYTES_PER_TOKEN,
    MODEL_SETTINGS,
    Agent,
    AgentCall,
    Variables,
)
from hillclimbd.runner.agents.failures import CallFailed, classify, provider_fault, status_in
from hillclimbd.runner.agents.logins import LoginCopy
from hillclimbd.runner.agents.providers import credential_of, find_key, is_own_provider, keys_of
from hillclimbd.runner.sandbox.caches import home_of
from hillclimbd.system.tasks import first_cause

Event = dict[str, Any]

# What reading an event of an unknown shape may raise.
UNREADABLE = ValueError, LookupError, TypeError, AttributeError, RecursionError
_AGENTS_OWN_PROMPT_BYTES = 20_000
_SHOWN_LINES = 12
_SHOWN_CHARACTERS = 200
# Events that come by the thousand, with a few characters each.
_FRAGMENTS = ("stream_event", "message_update", "tool_execution_update")


class Login(NamedTuple):
    file: Path
    payer: str
    # False for a key that the agent has stored.
    subscription: bool = True


class Session(ABC):
    """One call of a coding agent."""

    def __init__(self, agent: "CodingAgent", job: AgentCall, login_copy: LoginCopy | None) -> None:
        self.agent = agent
        self.job = job
        self.route = job.step.route
        self.login_copy = login_copy
        # The failure that the agent reported last, unless a success followed it.
        self.failure: CallFailed | None = None
        # Of the requests so far. The cost is None if that of any is not known.
        self.usage, self._is_estimate = Usage(), False
        self.cost_usd: float | None = 0.0
        # What the model has written and been shown, and what it has written since its last count.
        self._context_bytes, self._uncounted_bytes = len(job.prompt) + _AGENTS_OWN_PROMPT_BYTES, 0

    @abstractmethod
    def prepare(self) -> tuple[list[str], dict[str, str]]:
        """Fill the private folder, and return the agent's arguments and its own variables."""

    @abstractmethod
    def take(self, event: Event) -> None:
        """Act on one event. Raising `CallFailed` ends the call."""

    async def watch(self) -> None:  # noqa: B027
        """Run beside the agent, until it ends. Raising `CallFailed` ends the call."""

    def finish(self) -> None:
        """Record the final usage, however the call ended."""
        if self._uncounted_bytes and not self.usage.total:
            self.book_estimate()

    def book(self, request: Usage, cost_usd: float | None = None, estimated: bool = False) -> None:
        """Add one request to the call's usage."""
        cost_usd = cost_usd or self.cost_of(request)
        known = None if cost_usd is None or self.cost_usd is None else self.cost_usd + cost_usd
        self.usage, self.cost_usd, self._uncounted_bytes = self.usage + request, known, 0
        self._is_estimate |= estimated
        self.job.charge(self.usage, self.cost_usd, self._is_estimate)

    def book_estimate(self) -> None:
        """For a request whose count is missing, or has a form that we cannot read."""
        sent, received = (
            math.ceil(each / BYTES_PER_TOKEN)
            for each in (self._context_bytes, self._uncounted_bytes)
        )
        self.book(Usage(input=sent, output=received), estimated=True)

    def cost_of(self, request: Usage) -> float | None:
        return prices.cost_of(self.route, request)

    def fault(self, failure: Failure, said: str, retry_after_s: float | None = None) -> CallFailed:
        return provider_fault(self.agent, self.route, failure, said, retry_after_s)

    def fail(self, said: str, status: int | None = None, wait_s: float | None = None) -> None:
        self.failure = self.fault(classify(status or status_in(said), said), said, wait_s)

    def explain(self, failed: BaseException) -> BaseException:
        """Replace a bare crash with the cause that the agent's events or its output gave."""
        if not isinstance(failed, CallFailed) or failed.failure != "crash":
            return failed
        if self.failure is None and classify(None, str(failed)) == "bad_login":
            return self.fault("bad_login", str(failed))
        return self.failure or failed

    def show_text(self, text: str) -> None:
        self._count_output(text)
        if text.strip():
            self.job.last_message = text.strip()
            self.job.say(text.strip() + "\n")

    def show_tool(self, name: str, arguments: dict[str, Any]) -> None:
        self._count_output(str(arguments))
        if command := arguments.get("command"):
            self.job.say(f"$ {command}\n")
        else:
            path = str(arguments.get("file_path") or arguments.get("path") or "")
            self.job.say(f"> {name.lower()} {path.removeprefix(f'{self.job.folder}/')}\n")

    def show_result(self, content: str | list[Event] | None) -> None:
        blocks = content if isinstance(content, list) else [{"text": content or ""}]
        # Secrets go first, since one that is cut short would no longer be recognised.
        text = self.job.redact("\n".join(block.get("text", "") for block in blocks))
        self._context_bytes += len(text)
        lines = text.strip().splitlines()
        shown = [line[:_SHOWN_CHARACTERS] for line in lines[:_SHOWN_LINES]]
        if len(lines) > _SHOWN_LINES:
            shown.append(f"[{len(lines) - _SHOWN_LINES} more lines]")
        self.job.say("".join(f"  {line}".rstrip() + "\n" for line in shown))

    def _count_output(self, text: str) -> None:
        self._context_bytes += len(text)
        self._uncounted_bytes += len(text)


class CodingAgent(Agent):
    kind = "coding"
    settings = MODEL_SETTINGS
    # Its executable, and the npm package with it.
    program: ClassVar[str]
    package: ClassVar[str]
    session: ClassVar[type[Session]]
    # The prefixes of the variables that configure it.
    passed_env: ClassVar[tuple[str, ...]]
    # The prefixes of those that would override the route's login, server or folder.
    dropped_env: ClassVar[tuple[str, ...]]

    def user_folder(self, environment: Variables, default: str) -> Path:
        """Return the folder in which the user's own agent keeps its settings and login."""
        home = home_of(environment)
        return Path(environment.get(self.folder_variable) or Path(home, default))

    def locate(self, environment: Variables) -> str | None:
        found = shutil.which(self.program, path=environment.get("PATH", os.defpath))
        return found and os.path.abspath(found)

    def may_log_in(self, stated: MixEntry, base_url: str | None) -> bool:
        return stated.agent_auth == "subscription" or is_own_provider(self.default_url, base_url)

    def paid_route(
        self,
        stated: MixEntry,
        environment: Variables,
        login: Login | None,
        keys: Sequence[str],
        base_url: str | None,
        needs_key: bool = True,
    ) -> Route:
        """Pay with the login if there is one that may be sent to the server, else with a key."""
        program = self.locate(environment)
        if program is None:
            raise FailedPrecondition(
                f"`{self.program}` is not on your PATH. Install it: npm install -g {self.package}"
            )
        route = partial(
            Route,
            agent=self.name,
            program=program,
            model=stated.model,
            base_url=base_url,
            price=stated.price,
        )
        unwanted = "api-key" if login and login.subscription else "subscription"
        withheld = login and login.subscription and not self.may_log_in(stated, base_url)
        if login and not withheld and stated.agent_auth != unwanted and not stated.api_key_env:
            return route(
                login_file=str(login.file),
                payer=login.payer,
                credential=credential_of(base_url, str(login.file)),
                subscription=login.subscription,
            )
        log_in = f"Log in ({self.login_command})"
        if stated.agent_auth == "subscription":
            raise FailedPrecondition(
                f"{self.name} is not logged in, and agent_auth is subscription. {log_in}, or pay"
                " by key with --set agent_auth=api-key."
            )
        if key := find_key(stated, [*keys_of(base_url), *keys], environment):
            credential = credential_of(base_url, environment[key])
            return route(key_variable=key, payer=f"the key in {key}", credential=credential)
        if needs_key and not self.may_log_in(stated, base_url):
            raise FailedPrecondition(
                f"{self.name} has no key for {base_url}. Set {keys[0]}. A login is sent there only"
                " with --set agent_auth=subscription."
            )
        if needs_key:
            raise FailedPrecondition(
                f"{self.name} has no login and no key. {log_in}, or set {keys[0]}."
            )
        return route(credential=credential_of(base_url, ""))

    async def write(self, job: AgentCall) -> None:
        route = job.step.route
        await run_sync(importlib.import_module, "genai_prices")  # Or an event would wait for that.
        with job.logins.copy(route.login_file) if route.login_file else nullcontext() as login_copy:
            session = self.session(self, job, login_copy)

            def sync_login() -> None:
                job.keep_secret(login_copy.sync() if login_copy else [])

            async def on_line(line: bytes) -> None:
                # The agent's shell can write here too, so nothing of a line's shape is certain.
                with suppress(*UNREADABLE):
                    event = json.loads(line)
                    if event["type"] not in _FRAGMENTS:
                        sync_login()
                    session.take(event)

            sync_login()
            if login_copy:
                (job.private / login_copy.copy.name).symlink_to(login_copy.copy)
            arguments, variables = session.prepare()
            command = [route.program or self.program, *arguments]
            writable = [login_copy.copy.parent] if login_copy else []
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(session.watch)
                    await job.run(command, self._environment(job) | variables, on_line, writable)
                    tasks.cancel_scope.cancel()
            except ExceptionGroup as errors:
                raise session.explain(first_cause(errors)) from None
            finally:
                session.finish()
                sync_login()
            if session.failure:
                raise session.failure

    def _environment(self, job: AgentCall) -> dict[str, str]:
        """The route's key is the only credential, so no other can be billed."""
        key = job.step.route.key_variable
        allowed = job.settings_in(self.passed_env) | job.plain_environment
        kept = {n: v for n, v in allowed.items() if not n.startswith(self.dropped_env)}
        proxies = {n: v for n, v in job.environment.items() if n.lower().endswith("_proxy")}
        return kept | proxies | ({key: job.environment[key].strip()} if key else {})
