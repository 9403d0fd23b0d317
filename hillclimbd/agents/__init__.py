"""One file for each kind of agent."""

from hillclimbd.agents.base import Agent
from hillclimbd.agents.command import CommandAgent
from hillclimbd.agents.mutate import MutateAgent
from hillclimbd.model.settings import AgentName

AGENTS: dict[AgentName, Agent] = {"command": CommandAgent(), "mutate": MutateAgent()}
