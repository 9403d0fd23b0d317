"""One file for each kind of agent."""

from hillclimbd.agents.anthropic import AnthropicModel
from hillclimbd.agents.base import Agent
from hillclimbd.agents.claude_code import ClaudeCode
from hillclimbd.agents.codex import Codex
from hillclimbd.agents.command import CommandAgent
from hillclimbd.agents.mutate import MutateAgent
from hillclimbd.agents.openai import OpenAIModel
from hillclimbd.agents.pi import Pi
from hillclimbd.model.routes import AgentName

AGENTS: dict[AgentName, Agent] = {
    "mutate": MutateAgent(),
    "command": CommandAgent(),
    "claude-code": ClaudeCode(),
    "codex": Codex(),
    "pi": Pi(),
    "openai": OpenAIModel(),
    "anthropic": AnthropicModel(),
}
