"""One verifier run, from laying out its folder to its measurement."""

import os
import socket
from pathlib import Path

from hillclimb_client.errors import FailedPrecondition
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.steps import Replicate
from hillclimbd.problems.result import MAX_RESULT_BYTES, RESULT_FILE, NoScore, Result, parse_result
from hillclimbd.process import files
from hillclimbd.process.messages import Launch, Report
from hillclimbd.process.output import redact
from hillclimbd.process.spawner import describe_failure
from hillclimbd.runner import code
from hillclimbd.runner.confinement import Confinement
from hillclimbd.runner.environment import for_steps, secrets_in, without_credentials
from hillclimbd.runner.soundness import require_sound_machine
from hillclimbd.runner.workspace import VERIFIER_LOG, Workspace

_OVERSUBSCRIBED_RATIO = 1.5
# The samples of a shorter run say too little.
_SHORTEST_JUDGED_S = 1.0


def prepare(step: Replicate, environment: dict[str, str], confinement: Confinement) -> Launch:
    site, workspace = step.site, Workspace(step.site.folder)
    if step.split == "try":
        folder = workspace.try_(step.search, step.candidate, step.trial)
        written = _work_so_far(workspace.candidate(step.search, step.candidate))
        secrets = secrets_in(environment, site.routes)
        written = {name: redact(content, secrets) for name, content in written.items()}
    else:
        folder = workspace.replicate(step.search, step.candidate, step.trial, step.seed)
        workspace.require()
        written = code.read_code(workspace.candidate(step.search, step.candidate))
    workspace.lay_out(folder)
    code.write_code(folder, written)
    variables = {
        "HILLCLIMB_SOLUTION": str(folder / code.SOLUTION),
        "HILLCLIMB_RESULT": str(folder / RESULT_FILE),
        "HILLCLIMB_SPLIT": "validation",
    }
    if step.seeded:
        variables["HILLCLIMB_REPLICATE_SEED"] = variables["HILLCLIMB_TRIAL_SEED"] = str(step.seed)
    if code.PARAMS in written:
        variables["HILLCLIMB_PARAMS"] = str(folder / code.PARAMS)
    return Launch(
        argv=[str(workspace.problem / site.problem.verifier)],
        folder=str(folder),
        environment=for_steps(without_credentials(environment, site.routes), site) | variables,
        stdin=os.devnull,
        cpus=step.on.cores if step.on.pin else None,
        rules=confinement.rules(site, environment, folder, offline=not site.problem.allow_network),
        time_limit_s=site.time_limit_s,
        stall_limit_s=None,
        log=str(folder / VERIFIER_LOG),
        log_cap=site.settings.max_log_size,
        secrets=[],
    )


def _work_so_far(candidate: Path) -> code.Code:
    try:
        return code.read_code(candidate)
    except files.Unusable as fault:
        raise FailedPrecondition(f"There is nothing to score: {fault}.") from None


def collect(step: Replicate, launch: Launch, report: Report) -> Measurement:
    measured = Measurement(
        score=None,
        output=report["tail"],
        cpus=len(step.on.cores),
        cores=step.on.cores,
        host=socket.gethostname(),
        started_at=report["started_at"],
        ended_at=report["ended_at"],
        wall_s=report["wall_s"],
        cpu_s=report["cpu_s"],
        cpu_demand=report["cpu_demand"],
        peak_memory_bytes=report["peak_memory_bytes"],
    )
    findings: dict[str, object] = {}
    judged = measured.wall_s >= _SHORTEST_JUDGED_S
    if judged and measured.load > _OVERSUBSCRIBED_RATIO * measured.cpus:
        findings["flags"] = ["oversubscribed"]
    try:
        findings |= vars(_result(launch, report))
    except NoScore as failure:
        require_sound_machine(step.site)
        findings |= {"cause": failure.cause, "error": str(failure)}
    return measured.model_copy(update=findings)


def _result(launch: Launch, report: Report) -> Result:
    if failure := describe_failure(report, launch):
        timed_out = report["ending"] == "timeout"
        raise NoScore(f"the verifier {failure}", "timeout" if timed_out else "crash")
    try:
        raw = files.read_regular(Path(launch["folder"]) / RESULT_FILE, MAX_RESULT_BYTES)
    except files.Unusable as fault:
        raise NoScore(f'the verifier wrote no "score" to $HILLCLIMB_RESULT: {fault}') from None
    return parse_result(raw)
