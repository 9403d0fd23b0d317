"""The `claude-code` agent."""

import re
import time
from contextlib import suppress

from hillclimbd.model.routes import MixEntry, Route, Usage
from hillclimbd.runner.agents import logins, prices
from hillclimbd.runner.agents.anthropic import AnthropicModel, updated_usage
from hillclimbd.runner.agents.base import Variables
from hillclimbd.runner.agents.coding import UNREADABLE, CodingAgent, Event, Login, Session
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.agents.providers import CLAUDE_LOGIN_VARIABLE, keys_of, url_from

_TOOLS = "Bash,Read,Write,Edit"
_KEYS = keys_of(AnthropicModel.default_url)
# It may hold a gateway's key.
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_MODEL_USAGE_KEYS = {
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadInputTokens": "cache_read",
    "cacheCreationInputTokens": "cache_write",
}


class _ClaudeSession(Session):
    # The request in flight. For a call that ends without totals, those before it are booked.
    _latest = Usage()
    _model = ""
    _has_totals = False
    _resets_at: float | None = None

    def prepare(self) -> tuple[list[str], dict[str, str]]:
        step, route, private = self.job.step, self.route, self.job.private
        arguments = [
            *("-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"),
            *("--setting-sources", "", "--strict-mcp-config", "--no-session-persistence"),
            *("--permission-mode", "dontAsk", "--tools", _TOOLS, "--allowedTools", _TOOLS),
            *(("--model", route.model) if route.model else ()),
        ]
        if step.allowance_usd and not route.price:
            arguments += ["--max-budget-usd", f"{step.allowance_usd:.4f}"]
        (private / "shell.env").write_text(
            f"unset {' '.join({*_KEYS, _HEADERS, route.key_variable or _KEYS[0]})}\n"
        )
        variables = {
            "CLAUDE_CONFIG_DIR": str(private),
            "CLAUDE_ENV_FILE": str(private / "shell.env"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
            # Each would repeat a request where no event shows it.
            "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
            "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
            # Our own stall limit applies.
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(round(step.time_limit_s * 1000)),
            # Announcing a retry is the only way in which it passes on Retry-After.
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "DISABLE_AUTOUPDATER": "1",
            # `hillclimb try` may wait long for cores.
            "BASH_DEFAULT_TIMEOUT_MS": str(round(step.time_limit_s * 1000)),
            "BASH_MAX_TIMEOUT_MS": str(round(step.time_limit_s * 1000)),
        }
        if route.base_url:
            variables["ANTHROPIC_BASE_URL"] = route.base_url.removesuffix("/v1")
        if self.login_copy:
            variables["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(self.login_copy.copy.parent)
        elif route.key_variable and route.key_variable not in (*_KEYS, CLAUDE_LOGIN_VARIABLE):
            variables["ANTHROPIC_API_KEY"] = self.job.environment[route.key_variable].strip()
        return arguments, variables

    def take(self, event: Event) -> None:
        match event:
            case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
                self._book_latest()
                self._model = str(message.get("model"))
                self._count(message.get("usage"))
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                self._count(usage)
            case {"type": "assistant", "message": {"content": blocks}} if "error" not in event:
                for block in blocks:
                    if block["type"] == "tool_use":
                        self.show_tool(block["name"], block["input"])
                    self.show_text(block.get("text", ""))
            case {"type": "user", "message": {"content": [*blocks]}}:
                for block in blocks:
                    self.show_result(block.get("content"))
                if self.route.price:
                    self.job.check_allowance()
            case {"type": "system", "subtype": "api_retry", "error_status": 429}:
                # Its own retry would hold the agent slot for the whole wait.
                delay_s = event["retry_delay_ms"] / 1000
                raise self.fault("rate_limit", "HTTP 429", delay_s)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as limit}:
                self._resets_at = limit.get("resetsAt")
            case {"type": "result"}:
                self._conclude(event)

    def finish(self) -> None:
        if not self._has_totals:
            self._book_latest()
            super().finish()

    def cost_of(self, request: Usage) -> float | None:
        costs = (prices.list_cost(name, None, request) for name in _this_or_older(self._model))
        return next((cost for cost in costs if cost is not None), None)

    def _count(self, reported: Event) -> None:
        self._latest = updated_usage(self._latest, reported)
        costs = self.cost_usd, self.cost_of(self._latest)
        cost_usd = None if None in costs else sum(filter(None, costs))
        self.job.charge(self.usage + self._latest, cost_usd, estimated=True)

    def _book_latest(self) -> None:
        if self._latest.sent:
            self.book(self._latest, estimated=True)
            self._latest = Usage()

    def _book_totals(self, result: Event) -> None:
        """Only those by model include its side requests, such as for compaction."""
        by_model = (
            Usage(**{ours: each.get(key, 0) for key, ours in _MODEL_USAGE_KEYS.items()})
            for each in (result.get("modelUsage") or {}).values()
        )
        # When it stops at its budget, its totals leave out the last request.
        totals = sum(by_model, Usage()), updated_usage(None, result["usage"])
        usage = max(*totals, self.usage + self._latest, key=lambda each: each.total)
        if usage.sent:
            self.job.charge(usage, float(result["total_cost_usd"]))
            self._has_totals = True

    def _conclude(self, result: Event) -> None:
        with suppress(*UNREADABLE):
            self._book_totals(result)
        said = str(result.get("result") or result.get("errors") or result.get("subtype"))
        if result.get("subtype") == "error_max_budget_usd":
            self.failure = CallFailed.over_allowance(self.job.step.allowance_usd)
        elif result.get("is_error") and self._resets_at:
            wait_s = max(self._resets_at - time.time(), 1)
            self.failure = self.fault("usage_window", said, wait_s)
        elif result.get("stop_reason") == "refusal":
            self.failure = self.fault("refused", said)
        elif result.get("is_error"):
            self.fail(said, result.get("api_error_status"))


class ClaudeCode(CodingAgent):
    name = "claude-code"
    default_url = AnthropicModel.default_url
    url_variable = AnthropicModel.url_variable
    starts_without_key = False
    login_paths = (".claude", ".claude.json")
    folder_variable = "CLAUDE_CONFIG_DIR"
    login_command = "claude /login"
    program = "claude"
    package = "@anthropic-ai/claude-code"
    session = _ClaudeSession
    passed_env = ("ANTHROPIC_", "API_TIMEOUT_MS", "BASH_MAX_", "DISABLE_", "MAX_THINKING_TOKENS")
    dropped_env = ("CLAUDECODE", "CLAUDE_", "ANTHROPIC_BASE_URL")

    def route(self, stated: MixEntry, environment: Variables) -> Route:
        file = self.user_folder(environment, ".claude") / ".credentials.json"
        payer = "your Claude subscription"
        login = Login(file, payer) if "claudeAiOauth" in logins.read_json(file) else None
        url = stated.base_url or url_from(environment, self.url_variable)
        if url and environment.get(_KEYS[1]) and stated.agent_auth in (None, "auto"):
            # A URL with ANTHROPIC_AUTH_TOKEN means a gateway, which must not get the login.
            stated = stated.model_copy(update={"api_key_env": stated.api_key_env or _KEYS[1]})
        by_token = environment.get(CLAUDE_LOGIN_VARIABLE) and stated.agent_auth != "api-key"
        paid: dict[str, object] = {"reports_cost": True}
        if by_token and not stated.api_key_env and self.may_log_in(stated, url):
            as_key = {"api_key_env": CLAUDE_LOGIN_VARIABLE, "agent_auth": None}
            stated, login = stated.model_copy(update=as_key), None
            paid |= {"payer": f"{payer}, through {CLAUDE_LOGIN_VARIABLE}", "subscription": True}
        return self.paid_route(stated, environment, login, _KEYS, url).model_copy(update=paid)


def _this_or_older(model: str) -> list[str]:
    """Claude Code knows new models before the price list does; an estimate can use an older one."""
    if not (match := re.fullmatch(r"(claude-[a-z]+)-(\d{1,2})(?:-(\d{1,2}))?(?:-\d{8})?", model)):
        return [model]
    family, major, minor = match[1], match[2], int(match[3] or 0)
    return [*(f"{family}-{major}-{older}" for older in range(minor, 0, -1)), f"{family}-{major}"]
