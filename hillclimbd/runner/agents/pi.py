"""The `pi` agent."""

import json
from contextlib import suppress
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.routes import MixEntry, Route, Usage
from hillclimbd.runner.agents.base import Variables
from hillclimbd.runner.agents.coding import UNREADABLE, CodingAgent, Event, Login, Session
from hillclimbd.runner.agents.logins import read_json, tokens_in
from hillclimbd.runner.agents.prices import list_cost, with_price

# By provider. For any other, the variable is its name in capitals with `_API_KEY`.
_KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "google": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}
_OUR_PROVIDER = "hillclimb"
_FOLDER = ".pi/agent"


class _PiSession(Session):
    def prepare(self) -> tuple[list[str], dict[str, str]]:
        route, private, model = self.route, self.job.private, self.route.model
        models = read_json(self.agent.user_folder(self.job.environment, _FOLDER) / "models.json")
        self.job.keep_secret(tokens_in(models))
        if route.base_url:
            provider = {
                "baseUrl": route.base_url,
                "api": "openai-completions",
                # Its releases differ in how a variable is named here, but all run a command.
                "apiKey": f'!echo "${route.key_variable}"' if route.key_variable else "none",
                "models": [{"id": model}],
            }
            models, model = {"providers": {_OUR_PROVIDER: provider}}, f"{_OUR_PROVIDER}/{model}"
        settings: Event = {
            "retry": {"enabled": False, "provider": {"maxRetries": 0}},
            "cacheWarming": "off",  # No event shows those requests.
            "httpIdleTimeoutMs": 0,  # Our own stall limit applies.
        }
        if route.key_variable:
            settings["shellCommandPrefix"] = f"unset {route.key_variable}"
        (private / "settings.json").write_text(json.dumps(settings))
        if models:
            (private / "models.json").write_text(json.dumps(models))
        arguments = [
            *("-p", "--mode", "json", "--no-session", "--no-extensions", "--no-skills"),
            *("--no-prompt-templates", "--no-context-files"),
            *(("--model", model) if model else ()),
        ]
        variables = {"PI_CODING_AGENT_DIR": str(private), "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        return arguments, variables

    def take(self, event: Event) -> None:
        match event:
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._take_message(message)
            case {"type": "compaction_end", "result": {"usage": used}}:
                self._book(used)
            case {"type": "tool_execution_start"}:
                self.show_tool(event["toolName"], event["args"])
            case {"type": "tool_execution_end"}:
                self.show_result(event["result"]["content"])
                self.job.check_allowance()

    def _take_message(self, message: Event) -> None:
        # It exits with 0 after a provider's error too.
        self.failure = None
        if message.get("stopReason") == "error":
            self.fail(message.get("errorMessage") or "an unknown error")
        blocks = message.get("content") or ()
        for block in blocks:
            self.show_text(block.get("text", ""))
        if not self._book(message.get("usage")) and blocks:
            self.book_estimate()

    def _book(self, used: Any) -> bool:
        """Return whether there was a count."""
        with suppress(*UNREADABLE):
            request = Usage(
                input=used["input"],
                output=used["output"],
                cache_read=used["cacheRead"],
                cache_write=used["cacheWrite"],
            )
            if request.total:
                self.book(request, float(used["cost"]["total"]))
                return True
        return False

    def cost_of(self, request: Usage) -> float | None:
        if self.route.price:
            return super().cost_of(request)
        return list_cost((self.route.model or "").rpartition("/")[2], None, request)


class Pi(CodingAgent):
    name = "pi"
    login_paths = (".pi",)
    folder_variable = "PI_CODING_AGENT_DIR"
    login_command = "pi, then /login"
    program = "pi"
    package = "@earendil-works/pi-coding-agent"
    session = _PiSession
    passed_env = (
        *("PI_", "AZURE_OPENAI_", "GOOGLE_CLOUD_", "CLOUDFLARE_"),
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"),
    )
    dropped_env = ("PI_CODING_AGENT_", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")

    def route(self, stated: MixEntry, environment: Variables) -> Route:
        if url := stated.base_url:
            if not stated.model:
                raise InvalidArgument("With --base-url, the pi agent needs --model NAME.")
            keys = [_KEYS["openai"]]
            route = self.paid_route(stated, environment, None, keys, url, needs_key=False)
            return with_price(route)

        folder = self.user_folder(environment, _FOLDER)
        usual = read_json(folder / "settings.json")
        if not stated.model and usual.get("defaultProvider") and usual.get("defaultModel"):
            model = f"{usual['defaultProvider']}/{usual['defaultModel']}"
            stated = stated.model_copy(update={"model": model})
        provider = (stated.model or "").rpartition("/")[0].partition("/")[0]
        stored = read_json(file := folder / "auth.json")
        has_login = provider in stored if provider else bool(stored)
        payer = f"your pi login to {provider or ', '.join(stored)}"
        login = Login(file, payer) if has_login else None

        keys = list(_KEYS.values())
        custom = (read_json(folder / "models.json").get("providers") or {}).get(provider) or {}
        if provider:
            variable = str(custom.get("apiKey")).strip("${}")
            named = variable if variable in environment else None
            keys = [named or _KEYS.get(provider, f"{provider.upper().replace('-', '_')}_API_KEY")]
        needs_key = "apiKey" not in custom
        route = self.paid_route(stated, environment, login, keys, None, needs_key)
        # It knows the prices of its own providers' models, and of others only if it is told them.
        priced = all("cost" in model for model in custom.get("models") or ())
        return route.model_copy(update={"reports_cost": priced})
