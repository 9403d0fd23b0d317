"""Running `interface.py`, `plot.py` and the `on_finish` command."""

import base64
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model import hooks
from hillclimbd.runner.environment import variables
from hillclimbd.runner.sandbox import folders, spawner, untrusted_files
from hillclimbd.runner.sandbox.messages import Launch, Report
from hillclimbd.runner.sandbox.output import redact
from hillclimbd.runner.steps.create_run import environment_at_rest
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.run_folder import Workspace

_MAX_TEXT_CHARACTERS = 20_000
_MAX_PICTURE_BYTES = 1 << 23
_VIOLATED = 1


async def describe_interface(resources: StepResources, step: hooks.DescribeInterface) -> str:
    return await _ask_interface(resources, step, "describe")


async def check_interface(resources: StepResources, step: hooks.CheckInterface) -> str:
    workspace = Workspace.at(step.context.folder)
    output = workspace.replicate(step.search, step.candidate, 0, "validation", 0)
    return await _ask_interface(resources, step, "check", output)


async def draw_plot(resources: StepResources, step: hooks.DrawPlot) -> hooks.Picture:
    context, workspace = step.context, Workspace.at(step.context.folder)
    await run_sync(workspace.require)
    environment = await run_sync(
        environment_at_rest, resources.private_state, context, step.environment
    )
    script, best = f"{workspace.problem}/{context.problem.plot}", workspace.best(step.search)
    async with _scratch_folder(resources) as folder:
        argv = ["hillclimb._adapters.plot", script, str(best), "plot.png"]
        launch = _confined(resources, step, argv, folder, environment, best)
        launch.environment.update(MPLBACKEND="agg", MPLCONFIGDIR=str(folder))
        if failure := _failure(await resources.spawner.run(launch), launch):
            raise FailedPrecondition(f"{context.problem.plot} {failure}")
        png = await run_sync(untrusted_files.read_regular, folder / "plot.png", _MAX_PICTURE_BYTES)
    return hooks.Picture(png=base64.b64encode(png).decode())


async def notify(resources: StepResources, step: hooks.Notify) -> str:
    """The command is the user's own, so it has their keys and no sandbox."""
    context, status = step.context, step.status
    environment, best = resources.private_state.environment(context.run_id), status["best"] or {}
    facts = {key: status[key] for key in ("run_id", "state", "reason")}
    facts |= {"score": best.get("score", ""), "best": best.get("path", "")}
    own = {f"HILLCLIMB_{k.upper()}": str(v).replace("\0", "") for k, v in facts.items()}
    async with _scratch_folder(resources) as folder:
        await anyio.Path(stdin := f"{folder}/status.json").write_text(json.dumps(status) + "\n")
        argv = ["/bin/sh", "-c", context.settings.on_finish or ""]
        launch = _launch(step, argv, folder, variables.without_extras_entry(environment) | own)
        hidden = variables.secrets_in(environment, context.routes)
        launch = launch._replace(folder=context.project, stdin=stdin, secrets=hidden)
        return _failure(await resources.spawner.run(launch), launch) or ""


async def _ask_interface(
    resources: StepResources, step: hooks.Hook, command: str, *outputs: Path
) -> str:
    context, lines = step.context, list[bytes]()
    script = f"{Workspace.at(context.folder).problem}/{context.problem.interface}"

    async def on_line(line: bytes) -> None:
        if len(lines) < _MAX_TEXT_CHARACTERS:
            lines.append(line[:_MAX_TEXT_CHARACTERS])

    async with _scratch_folder(resources) as folder:
        argv = ["hillclimb.spaces", command, script, *map(str, outputs)]
        environment = resources.private_state.environment(context.run_id)
        launch = _confined(resources, step, argv, folder, environment, *outputs)
        report = await resources.spawner.run(launch, on_line)
    failure = _failure(report, launch)
    if failure and not (lines and report["exit_code"] == _VIOLATED):
        raise FailedPrecondition(
            f"{context.problem.interface} {failure.replace(f'{script}: ', '')}. Fix it in"
            f" {context.source}."
        )
    said = redact(b"\n".join(lines), launch.secrets)
    return said.decode(errors="replace")[:_MAX_TEXT_CHARACTERS]


def _confined(
    resources: StepResources,
    step: hooks.Hook,
    module_and_arguments: list[str],
    folder: Path,
    environment: dict[str, str],
    *readable: Path,
) -> Launch:
    launch = _launch(step, [step.context.python, "-m", *module_and_arguments], folder, environment)
    return resources.confined(launch, step.context, step.on, readable)


@asynccontextmanager
async def _scratch_folder(resources: StepResources) -> AsyncIterator[Path]:
    folder = resources.private_state.scratch(f"hook-{secrets.token_hex(6)}")
    await anyio.Path(folder).mkdir(parents=True)
    try:
        yield folder
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(folders.remove, folder)


def _launch(step: hooks.Hook, argv: list[str], folder: Path, environment: dict[str, str]) -> Launch:
    return Launch(
        argv=argv,
        folder=str(folder),
        environment=environment,
        cpus=step.on.mask,
        cgroup=step.on.cgroup,
        time_limit_s=step.longest_s,
        log=str(folder / "hook.log"),
    )


def _failure(report: Report, launch: Launch) -> str | None:
    predicate = spawner.describe_failure(report, launch)
    last_line = report["tail"].strip().rpartition("\n")[2][:400]
    return predicate and predicate + (f": {last_line}" if last_line else "")
