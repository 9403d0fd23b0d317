"""The base class of agents, and the interface through which one works during a call."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from hillclimbd.model.routes import AgentKind, MixEntry, Route, Usage
from hillclimbd.model.steps import Attempt
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.sandbox.spawner import OnLine

Variables = Mapping[str, str]

LAST_REPLY, NOTES = "reply.md", "notes.md"
# For estimates.
BYTES_PER_TOKEN = 3.5
MODEL_SETTINGS = ("model", "base_url", "api_key_env", "price")


class AgentCall(Protocol):
    """The inputs of one agent call, and what the runner does for the agent during it."""

    step: Attempt
    # The first holds the starting point's files, and the second `prompt.md` and the logs. For all
    # but a repository, both are the candidate's folder.
    folder: Path
    records: Path
    # For a coding agent's own state. It is removed after the call, and no other step can read it.
    private: Path
    prompt: str
    # The starting point's files, if there is one.
    sources: dict[str, str]
    # All the submitter's variables, with those that every step gets.
    environment: dict[str, str]
    # The variables that a verifier gets, without credentials.
    plain_environment: dict[str, str]
    logins: Logins
    # The reply that this call is to repair.
    earlier_reply: str | None
    # What a model said last.
    last_message: str

    def keep_secret(self, secrets: Iterable[str]) -> None:
        """Keep these out of the transcript, the journal and the candidate's folder too."""

    def redact(self, text: str) -> str: ...

    def settings_in(self, prefixes: tuple[str, ...]) -> dict[str, str]:
        """Return the submitter's variables that begin with one of these, without credentials."""

    def say(self, text: str) -> None:
        """Add to the transcript."""

    def tell_user(self, notice: str) -> None:
        """`status` shows each text once for a run."""

    def charge(self, usage: Usage, cost_usd: float | None, estimated: bool = False) -> None:
        """Record the call's total usage so far. A price that the user stated beats `cost_usd`."""

    def check_allowance(self) -> None:
        """Raise if the call has spent its share of the cost cap."""

    async def run(
        self,
        argv: list[str],
        environment: dict[str, str],
        on_line: OnLine | None = None,
        writable: Sequence[Path] = (),
    ) -> None:
        """Run a program in the folder, sandboxed, with the prompt as its input."""


class Agent(ABC):
    name: ClassVar[str]
    kind: ClassVar[AgentKind]
    aliases: ClassVar[tuple[str, ...]] = ()
    # The route settings that it acts on. Any other draws a warning.
    settings: ClassVar[tuple[str, ...]] = ()
    # Its own provider's server, and the variable with which a user names another.
    default_url: ClassVar[str | None] = None
    url_variable: ClassVar[str] = ""
    starts_without_key: ClassVar[bool] = True
    # Where its login is stored, to be hidden from all steps: paths below the home folder, and
    # the variable that names another place.
    login_paths: ClassVar[tuple[str, ...]] = ()
    folder_variable: ClassVar[str] = ""
    # For messages about a refused login, and about a request that had no credential at all.
    login_command: ClassVar[str] = ""
    keyless_advice: ClassVar[str] = ""

    def route(self, stated: MixEntry, environment: Variables) -> Route:
        """Find the program and the login or key to use, or raise an error that names the fix."""
        return Route(agent=self.name)

    def check_starts(self, name: str, programs: Mapping[Path, bytes]) -> None:  # noqa: B027
        """At submit, raise if it cannot begin a search alone from these versions of file `name`."""

    @abstractmethod
    async def write(self, job: AgentCall) -> None:
        """Leave a solution in the folder, or raise `CallFailed`."""

    async def answer(self, job: AgentCall) -> None:
        """For a model: have it reply to the prompt, and set `last_message`."""
        await self.write(job)
