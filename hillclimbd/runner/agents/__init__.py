"""One file for each kind of agent."""

from hillclimbd.model.routes import AgentName
from hillclimbd.runner.agents.anthropic import AnthropicModel
from hillclimbd.runner.agents.base import Agent
from hillclimbd.runner.agents.claude_code import ClaudeCode
from hillclimbd.runner.agents.codex import Codex
from hillclimbd.runner.agents.command import CommandAgent
from hillclimbd.runner.agents.mutate import MutateAgent
from hillclimbd.runner.agents.openai import OpenAIModel
from hillclimbd.runner.agents.pi import Pi

AGENTS: dict[AgentName, Agent] = {
    "mutate": MutateAgent(),
    "command": CommandAgent(),
    "claude-code": ClaudeCode(),
    "codex": Codex(),
    "pi": Pi(),
    "openai": OpenAIModel(),
    "anthropic": AnthropicModel(),
}
