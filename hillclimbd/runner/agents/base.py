"""What an agent is to the runner, and what the runner is to an agent."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.routes import MixEntry, Route, Usage
from hillclimbd.model.steps import Attempt
from hillclimbd.model.validation import validate
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.sandbox.spawner import OnLine

Variables = Mapping[str, str]

LAST_REPLY = "reply.md"


class AgentCall(Protocol):
    """One call's surroundings."""

    step: Attempt
    # The candidate's folder, which holds `prompt.md` and the starting point's files.
    folder: Path
    # For a coding agent's own state. It is removed after the call, and no other step can read it.
    private: Path
    prompt: str
    # The starting point's files, if there is one.
    sources: dict[str, str]
    # The submitter's, with what every step gets.
    environment: dict[str, str]
    # What a verifier gets, without credentials.
    plain_environment: dict[str, str]
    logins: Logins
    # The reply that this call is to repair.
    earlier_reply: str | None
    notice: str | None

    def keep_secret(self, secrets: Iterable[str]) -> None:
        """Keep these out of the transcript, the journal and the candidate's folder too."""

    def redact(self, text: str) -> str: ...

    def settings_in(self, prefixes: tuple[str, ...]) -> dict[str, str]:
        """Return the submitter's variables that begin with one of these, without credentials."""

    def say(self, text: str) -> None:
        """Add to the transcript."""

    def charge(self, usage: Usage, cost_usd: float | None = None, estimated: bool = False) -> None:
        """Note all that the call has used so far. The route's price comes before `cost_usd`."""

    def check_allowance(self) -> None:
        """Raise if the call has spent what was set aside for it."""

    async def run(
        self,
        argv: list[str],
        environment: dict[str, str],
        on_line: OnLine | None = None,
        writable: Sequence[Path] = (),
    ) -> None:
        """Run a program in the folder, sandboxed, with the prompt as its input."""


class Agent(Protocol):
    def route(self, stated: MixEntry, environment: Variables) -> Route:
        """Find the program and the login or key to use, or raise an error that names the fix."""

    async def write(self, job: AgentCall) -> None:
        """Leave a solution in the folder, or raise `CallFailed`."""


def credential_of(base_url: str | None, secret: str) -> str:
    """Name a key or a login at one server, without revealing it."""
    server = urlsplit(base_url or "").netloc
    return hashlib.sha256(f"{server} {secret}".encode(errors="replace")).hexdigest()[:12]


def url_from(environment: Variables, variable: str) -> str | None:
    return validate(MixEntry, {"base_url": environment.get(variable) or None}, variable).base_url


def find_key(stated: MixEntry, usual: Sequence[str], environment: Variables) -> str | None:
    """Return the name of the first variable that holds a key."""
    if stated.api_key_env and not environment.get(stated.api_key_env, "").strip():
        raise FailedPrecondition(
            f"api_key_env names {stated.api_key_env}, which is not set. Set it, or put it in .env."
        )
    name = stated.api_key_env or next((n for n in usual if environment.get(n, "").strip()), None)
    if name and not (environment[name].isascii() and environment[name].strip().isprintable()):
        raise FailedPrecondition(f"{name} holds characters that no key has. Set it again.")
    return name
