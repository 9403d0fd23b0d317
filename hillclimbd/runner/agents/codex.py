"""The `codex` agent."""

import json
import re
import shlex
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio

from hillclimbd.model.routes import MixEntry, Route, Usage
from hillclimbd.runner.agents import logins, providers
from hillclimbd.runner.agents.base import AgentCall, Variables
from hillclimbd.runner.agents.coding import UNREADABLE, CodingAgent, Event, Login, Session
from hillclimbd.runner.agents.logins import LoginCopy
from hillclimbd.runner.agents.openai import OpenAIModel
from hillclimbd.runner.agents.prices import with_price
from hillclimbd.runner.sandbox.untrusted_files import Unusable, open_regular

_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")
_LOG_CHUNK_BYTES = 1 << 25
_LOG_PAUSE_S = 0.1
_BROKEN_STREAM = re.compile(r"stream closed before|error decoding response body|idle timeout")

# A login shell would drop `hillclimb` from PATH. The first features keep out hooks and plugins, and
# the requests that those make at start-up. The next, and web search, are billed out of our sight.
# Retries are ours to make, or an outage would look like a stall.
_CONFIG = """\
check_for_update_on_startup = false
analytics.enabled = false
allow_login_shell = false
project_doc_max_bytes = 0
features.shell_snapshot = false
features.hooks = false
features.plugins = false
features.apps = false
features.multi_agent = false
features.multi_agent_v2 = false
features.image_generation = false
features.memories = false
features.goals = false
features.unbounded_connection_retries = false
agents.enabled = false
web_search = "disabled"
shell_environment_policy.exclude = {hidden}
model_provider = "hillclimb"

[model_providers.hillclimb]
name = "OpenAI"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
stream_idle_timeout_ms = {time_limit_ms}
"""


class _CodexSession(Session):
    def __init__(self, agent: CodingAgent, job: AgentCall, login_copy: LoginCopy | None) -> None:
        super().__init__(agent, job, login_copy)
        # For each session log, how much of it has been read, and its total by then.
        self._logs: dict[Path, tuple[int, Usage]] = {}
        self._reported = Usage()

    def prepare(self) -> tuple[list[str], dict[str, str]]:
        route, private = self.route, self.job.private
        config = _CONFIG.format(
            hidden=json.dumps([route.key_variable or _KEYS[0]]),
            time_limit_ms=round(self.job.step.time_limit_s * 1000),  # Our stall limit applies.
        )
        if route.base_url:
            config = config.replace('"OpenAI"', '"hillclimb"')
            config += f"base_url = {json.dumps(route.base_url)}\n"
        if self.login_copy:
            config += "requires_openai_auth = true\n"
        elif route.key_variable:
            config += f"env_key = {json.dumps(route.key_variable)}\n"
        (private / "config.toml").write_text(config)
        arguments = [
            *("exec", "--json", "--skip-git-repo-check"),
            # Its own sandbox cannot start inside ours, and is not needed there.
            "--dangerously-bypass-approvals-and-sandbox",
            *(("--model", route.model) if route.model else ()),
            "-",
        ]
        # It reports a usage window's end only in prose, in local time.
        return arguments, {"CODEX_HOME": str(private), "TZ": "UTC"}

    def take(self, event: Event) -> None:
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self.show_text(text)
            case {"type": "item.started", "item": {"type": "command_execution"} as item}:
                self.show_tool("shell", {"command": _without_shell(item["command"])})
            case {"type": "item.completed", "item": {"type": "command_execution"} as item}:
                self.show_result(item.get("aggregated_output"))
                self._read_logs()
                self.job.check_allowance()
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                for change in changes:
                    self.show_tool("edit", change)
            case {"type": "turn.completed", "usage": usage}:
                self._reported = _usage(usage)
            case {"type": "turn.failed", "error": {"message": said}}:
                self.fail(said, wait_s=_seconds_to_reset(said))
                if _BROKEN_STREAM.search(said):  # That request is billed, and has no count.
                    self.book_estimate()

    async def watch(self) -> None:
        """Many of its requests bring no event, so only its session log shows what it has spent."""
        while self.job.step.allowance_usd:
            await anyio.sleep(_LOG_PAUSE_S)
            self._read_logs()
            self.job.check_allowance()

    def finish(self) -> None:
        self._read_logs()
        if (rest := self._reported - self.usage).total:
            self.book(rest)
        super().finish()

    def _read_logs(self) -> None:
        """Its events give one total, and only after a success. Its logs have each request."""
        for log in self.job.private.glob("sessions/*/*/*/*.jsonl"):
            read, total = self._logs.get(log, (0, Usage()))
            with suppress(OSError, Unusable), open_regular(log) as file:
                file.seek(read)
                chunk = file.read(_LOG_CHUNK_BYTES)
                lines = chunk if len(chunk) == _LOG_CHUNK_BYTES else chunk[: chunk.rfind(b"\n") + 1]
                for count in re.findall(rb'"total_token_usage":(\{[^{}]*\})', lines):
                    total = self._book_up_to(count, total)
                self._logs[log] = read + len(lines), total

    def _book_up_to(self, count: bytes, total: Usage) -> Usage:
        try:
            new_total = _usage(json.loads(count))
        except UNREADABLE:
            self.book_estimate()
            return total
        if (request := new_total - total).total:
            self.book(request)
        return new_total


class Codex(CodingAgent):
    name = "codex"
    default_url = OpenAIModel.default_url
    url_variable = OpenAIModel.url_variable
    login_paths = (".codex",)
    folder_variable = "CODEX_HOME"
    login_command = "codex login"
    keyless_advice = " To send your login, resume with --set agent_auth=subscription."
    program = "codex"
    package = "@openai/codex"
    session = _CodexSession
    passed_env = ("CODEX_", "OPENAI_ORG", "OPENAI_PROJECT")
    dropped_env = ("CODEX_HOME", "CODEX_SANDBOX", "CODEX_THREAD", "OPENAI_BASE_URL")

    def route(self, stated: MixEntry, environment: Variables) -> Route:
        folder = self.user_folder(environment, ".codex")
        stored, login = logins.read_json(file := folder / "auth.json"), None
        if stored.get("tokens"):
            login = Login(file, "your ChatGPT subscription")
        elif stored.get("OPENAI_API_KEY"):
            login = Login(file, f"the key in {file}", subscription=False)
        stated = stated.model_copy(update={"model": stated.model or _usual_model(folder)})
        url = stated.base_url or providers.url_from(environment, self.url_variable)
        route = self.paid_route(stated, environment, login, _KEYS, url, needs_key=url is None)
        return with_price(route)


def _usual_model(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        config = tomllib.loads((folder / "config.toml").read_text())
        # Another provider's model would not be found where this agent is sent.
        if config.get("model_provider", "openai") == "openai" and config.get("model"):
            return str(config["model"])
    return None


def _usage(reported: Event) -> Usage:
    """Its input tokens include the cached ones."""
    read, written = (reported.get(f"{kind}_input_tokens", 0) for kind in ("cached", "cache_write"))
    fresh = max(reported["input_tokens"] - read - written, 0)
    return Usage(
        input=fresh, output=reported["output_tokens"], cache_read=read, cache_write=written
    )


def _without_shell(command: str) -> str:
    with suppress(ValueError):
        if len(words := shlex.split(command)) == 3 and words[1] in ("-c", "-lc"):
            return words[2]
    return command


def _seconds_to_reset(said: str) -> float | None:
    """Read "try again at 5:32 AM" or "at Dec 28th, 2026 4:32 AM"."""
    match = re.search(r"again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)", said)
    if not match:
        return None
    now = datetime.now(UTC)
    day = match[1] + match[2] if match[1] else now.strftime("%b %d, %Y")
    minute = datetime.strptime(f"{day} {match[3]} +0000", "%b %d, %Y %I:%M %p %z")
    # The seconds are cut off, so the reset is sure only when that minute is over.
    return max((minute + timedelta(minutes=1) - now).total_seconds(), 1)
