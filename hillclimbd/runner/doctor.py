"""What `hillclimb doctor` learns from the user's side."""

from hillclimb_client.errors import HillclimbError
from hillclimbd.agents import AGENTS
from hillclimbd.agents.base import Variables
from hillclimbd.agents.coding import CodingAgent
from hillclimbd.model.machine_status import AgentHealth, Health, SandboxHealth
from hillclimbd.model.routes import CODING_AGENTS, DIRECT_MODELS, AgentName, MixEntry
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Examine
from hillclimbd.process import landlock, seccomp
from hillclimbd.runner.project import Project

# By the version of Landlock that closes it.
_GAPS = {
    1: "reading and changing your files",
    3: "truncating your files",
    6: "signalling your other processes",
    9: "a solution using local sockets",
}


def examine(step: Examine) -> Health:
    project = Project(step.project, step.environment)
    environment, layers = project.environment, project.layers
    settings = layers.resolve(layers.from_files({}))
    agents = [_agent(name, settings, environment) for name in CODING_AGENTS + DIRECT_MODELS]
    return Health(sandbox=_sandbox(settings), agents=agents)


def _sandbox(settings: RunSettings) -> SandboxHealth:
    version, filters = landlock.abi(), seccomp.available()
    gaps = [gap for closed_in, gap in _GAPS.items() if version < closed_in]
    gaps += [] if filters else ["a solution using the network or leaving its cores"]
    enabled = settings.sandbox.enabled
    return SandboxHealth(
        level="none" if not (enabled and version) else "partial" if gaps else "full",
        landlock=version,
        seccomp=filters,
        gaps=[*gaps, "changing the mode of your files", "an agent using local sockets"]
        if enabled
        else ["anything, because your settings turn it off"],
    )


def _agent(name: AgentName, settings: RunSettings, environment: Variables) -> AgentHealth:
    agent = AGENTS[name]
    configured = (entry for entry in settings.mix_for("improve") if entry.agent == name)
    entry = next(configured, MixEntry(agent=name, agent_auth=settings.agent_auth))
    if name in DIRECT_MODELS and not entry.model:  # The model comes with the submit.
        entry = entry.model_copy(update={"model": "any"})
    program = agent.locate(environment) if isinstance(agent, CodingAgent) else None
    try:
        route = agent.route(entry, environment)
    except HillclimbError as error:
        return AgentHealth(agent=name, ready=False, program=program, payer=None, error=str(error))
    payer = route.payer or "nobody: its server takes no key"
    return AgentHealth(agent=name, ready=True, program=program, payer=payer, error=None)
