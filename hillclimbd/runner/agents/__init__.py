"""The registry of agents. Each has its own file, and one line here."""

from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import TypeAdapter

from hillclimbd.model.routes import KINDS_WITH_MODEL
from hillclimbd.runner.agents.base import Agent

# Messages list them in this order, and `doctor` suggests the first model that is ready.
_CLASSES = (
    "mutate:MutateAgent",
    "command:CommandAgent",
    "claude_code:ClaudeCode",
    "codex:Codex",
    "pi:Pi",
    "openai:OpenAIModel",
    "anthropic:AnthropicModel",
)

AGENTS: dict[str, Agent] = {
    cls.name: cls() for cls in (resolve_name(f"{__name__}.{each}") for each in _CLASSES)
}
MODEL_AGENTS = [name for name, agent in AGENTS.items() if agent.kind in KINDS_WITH_MODEL]
_ALIASES = {alias: name for name, agent in AGENTS.items() for alias in agent.aliases}
_NAMES: Any = Literal[tuple(AGENTS)]


def registered_name(name: object) -> object:
    """Resolve an alias. For an unknown name, raise a validation error that lists the known."""
    resolved = name if str(name) in AGENTS else _ALIASES.get(str(name), name)
    return TypeAdapter(_NAMES).validate_python(resolved)
