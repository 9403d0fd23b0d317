"""The checks of `hillclimb doctor` that must run as the user: the sandbox and the agents."""

import sysconfig

from hillclimb_client.protocol.errors import HillclimbError
from hillclimbd.model.machine_status import AgentHealth, Health, SandboxHealth
from hillclimbd.model.routes import MixEntry
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import CheckHealth
from hillclimbd.runner.agents import AGENTS, MODEL_AGENTS
from hillclimbd.runner.agents.base import Variables
from hillclimbd.runner.agents.coding import CodingAgent
from hillclimbd.runner.sandbox import landlock, seccomp
from hillclimbd.runner.sandbox.spawner import namespace_obstacle
from hillclimbd.runner.submission.project import Project
from hillclimbd.system import kernel_files

# Gaps in the sandbox, by the version of Landlock that closes each.
_FILE_GAPS = {1: "reading and changing your files", 3: "truncating your files"}
_PROCESS_GAPS = {6: "signalling your other processes", 9: "using local sockets"}
_WITHOUT_NAMESPACES = (
    "changing the mode, times or attributes of your files",
    "steps that run at once from sharing /dev/shm",
)
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": (b"1", "0"),
    "kernel.unprivileged_userns_clone": (b"0", "1"),
    "user.max_user_namespaces": (b"0", "16384"),
}
_APPARMOR = """\
AppArmor restricts them, as Ubuntu 24.04 does by default. To allow them for hillclimbd alone, an
administrator puts this in /etc/apparmor.d/hillclimbd:
  abi <abi/4.0>,
  profile hillclimbd "{folder}/hillclimb{{,d}}" flags=(unconfined) {{ userns, }}
and runs `apparmor_parser -r /etc/apparmor.d/hillclimbd`."""


def examine(step: CheckHealth) -> Health:
    project = Project(step.project, step.environment)
    settings = project.settings()
    agents = [_agent(name, settings, project.environment) for name in MODEL_AGENTS]
    return Health(sandbox=_sandbox(settings), agents=agents)


def _sandbox(settings: RunSettings) -> SandboxHealth:
    version, filters = landlock.abi(), seccomp.available()
    obstacle = namespace_obstacle()
    by_version = _FILE_GAPS | _PROCESS_GAPS if obstacle else _PROCESS_GAPS
    gaps = [gap for closed_in, gap in by_version.items() if version < closed_in]
    gaps += _WITHOUT_NAMESPACES if obstacle else ()
    gaps += [] if filters else ["a solution using the network or leaving its cores"]
    enabled = settings.sandbox.enabled
    return SandboxHealth(
        level="none" if not (enabled and version) else "partial" if gaps else "full",
        landlock=version,
        seccomp=filters,
        namespaces=not obstacle,
        gaps=gaps if enabled else ["anything, because your settings turn it off"],
        advice=namespace_advice(obstacle) if obstacle else None,
    )


def namespace_advice(obstacle: str, settings: str = "/proc/sys") -> str:
    lines = [
        f"User namespaces are refused ({obstacle}), so steps have no /tmp, /dev/shm or loopback",
        "network of their own, and their caches start empty.",
    ]
    for name, (refusing, allowing) in _SWITCHES.items():
        if kernel_files.read(f"{settings}/{name.replace('.', '/')}").strip() == refusing:
            if "apparmor" in name:
                lines.append(_APPARMOR.format(folder=sysconfig.get_path("scripts")))
            lines.append(f"To allow them for all programs: sysctl {name}={allowing}")
            break
    else:
        lines.append("A container's seccomp and AppArmor profiles must allow unshare and mount.")
    return "\n".join([*lines, "Then start the daemon again."])


def _agent(name: str, settings: RunSettings, environment: Variables) -> AgentHealth:
    agent = AGENTS[name]
    configured = (entry for entry in settings.mix_for("improve") if entry.agent == name)
    entry = next(configured, MixEntry(agent=name, agent_auth=settings.agent_auth))
    if agent.kind == "direct" and not entry.model:  # The model comes with the submit.
        entry = entry.model_copy(update={"model": "any"})
    program = agent.locate(environment) if isinstance(agent, CodingAgent) else None
    try:
        route = agent.route(entry, environment)
    except HillclimbError as error:
        return AgentHealth(agent=name, ready=False, program=program, payer=None, error=str(error))
    payer = route.payer or "nobody: its server takes no key"
    return AgentHealth(agent=name, ready=True, program=program, payer=payer, error=None)
