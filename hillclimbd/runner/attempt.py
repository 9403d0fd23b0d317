"""One agent call, from laying out the candidate's folder to reading what the agent left."""

import re
from contextlib import suppress
from pathlib import Path

from hillclimbd.agents import AGENTS
from hillclimbd.model.documents import decode
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.steps import Attempt
from hillclimbd.process import folders
from hillclimbd.process.messages import Launch, Report
from hillclimbd.process.output import redact
from hillclimbd.process.spawner import describe_failure
from hillclimbd.runner import files
from hillclimbd.runner.confinement import Confinement
from hillclimbd.runner.environment import for_steps, secrets_in
from hillclimbd.runner.workspace import Workspace

AGENT_LOG = "agent.log"

_MAX_LISTED_BYTES = 100_000
_MAX_NOTES_CHARACTERS = 2000
_MAX_QUOTED_CHARACTERS = 400


def prepare(step: Attempt, environment: dict[str, str], confinement: Confinement) -> Launch:
    site, workspace = step.site, Workspace(step.site.folder)
    folder = workspace.candidate(step.search, step.candidate)
    workspace.lay_out(folder)
    code = (
        files.read_code(workspace.candidate(step.search, step.start_from))
        if step.start_from
        else {}
    )
    files.write_code(folder, code)
    prompt = folder / "prompt.md"
    prompt.write_text(step.prompt + _listing(code), encoding="utf-8")
    return Launch(
        argv=AGENTS[site.settings.agent].command(step),
        folder=str(folder),
        environment=for_steps(environment, site)
        | {
            "HILLCLIMB_SEARCH": step.search,
            "HILLCLIMB_CANDIDATE": step.candidate,
            "HILLCLIMB_OPERATOR": step.operator,
        },
        stdin=str(prompt),
        cpus=step.on.cores if step.on.pin else None,
        rules=confinement.rules(site, environment, folder, offline=False),
        time_limit_s=site.settings.budget.agent_timeout_s,
        stall_limit_s=site.settings.budget.agent_stall_s,
        log=str(folder / AGENT_LOG),
        log_cap=site.settings.max_log_size,
        secrets=secrets_in(environment),
    )


def collect(step: Attempt, launch: Launch, report: Report) -> AttemptOutcome:
    folder = Path(launch["folder"])
    folder.chmod(folder.stat().st_mode | 0o700)
    # The runner makes replicates' folders there, so a link of that name could send it anywhere.
    folders.remove(Workspace(step.site.folder).trials(step.search, step.candidate))
    digest = None
    if failure := describe_failure(report, launch):
        said = " ".join(report["tail"].split())[-_MAX_QUOTED_CHARACTERS:]
        error = f"the agent {failure}" + (f": {said}" if said else "")
    else:
        try:
            code = files.read_code(folder)
        except files.Unusable as fault:
            error = f"the agent left no usable solution: {fault}"
        else:
            # The journal is about to promise that these files exist.
            files.sync(*(folder / name for name in code), folder)
            error, digest = None, files.digest(code)
    return AttemptOutcome(
        started_at=report["started_at"],
        ended_at=report["ended_at"],
        error=error,
        digest=digest,
        notes=_notes(folder, launch["secrets"]),
    )


def _notes(folder: Path, secrets: list[str]) -> str:
    with suppress(files.Unusable):
        raw = redact(files.read_regular(folder / "notes.md", files.MAX_CODE_BYTES), secrets)
        return decode(raw).strip()[:_MAX_NOTES_CHARACTERS]
    return ""


def _listing(code: files.Code) -> str:
    """Show the files too, for agents that only turn a prompt into a program."""
    sections = []
    for name, content in code.items():
        if len(content) > _MAX_LISTED_BYTES:
            sections.append(f"## {name}\n\nToo long to show here; read it in the folder.\n")
            continue
        text = decode(content).rstrip()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        language = "python" if name.endswith(".py") else "json"
        sections.append(f"## {name}\n\n{fence}{language}\n{text}\n{fence}\n")
    return "\n".join(["\n# Files in your folder\n", *sections]) if sections else ""
