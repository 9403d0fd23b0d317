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
from hillclimbd.runner.confinement.rules import Confinement, limits_of
from hillclimbd.runner.environment.variables import (
    for_steps,
    for_verifiers,
    secrets_in,
    without_extras_entry,
)
from hillclimbd.runner.sandbox import folders, untrusted_files
from hillclimbd.runner.sandbox.messages import Launch, Report
from hillclimbd.runner.sandbox.output import redact
from hillclimbd.runner.sandbox.spawner import Spawner, describe_failure
from hillclimbd.runner.steps.create_run import environment_at_rest
from hillclimbd.runner.workspace.private_state import PrivateState
from hillclimbd.runner.workspace.run_folder import Workspace

_MAX_TEXT_CHARACTERS = 20_000
_MAX_PICTURE_BYTES = 1 << 23
_VIOLATED = 1


class Hooks:
    def __init__(
        self, spawner: Spawner, confinement: Confinement, private_state: PrivateState
    ) -> None:
        self._spawner = spawner
        self._confinement = confinement
        self._private_state = private_state

    async def describe(self, step: hooks.DescribeInterface) -> str:
        return await self._ask_interface(step, "describe")

    async def check(self, step: hooks.CheckInterface) -> str:
        workspace = Workspace.at(step.context.folder)
        output = workspace.replicate(step.search, step.candidate, 0, "validation", 0)
        return await self._ask_interface(step, "check", output)

    async def draw(self, step: hooks.DrawPlot) -> hooks.Picture:
        context, workspace = step.context, Workspace.at(step.context.folder)
        await run_sync(workspace.require)
        environment = await run_sync(
            environment_at_rest, self._private_state, context, step.environment
        )
        script, best = (
            f"{workspace.problem}/{context.problem.plot}",
            workspace.search(step.search) / "best",
        )
        async with self._folder() as folder:
            argv = ["hillclimb._adapters.plot", script, str(best), "plot.png"]
            launch = self._confined(step, argv, folder, environment, [best])
            launch.environment.update(MPLBACKEND="agg", MPLCONFIGDIR=str(folder))
            if failure := _failure(await self._spawner.run(launch), launch):
                raise FailedPrecondition(f"{context.problem.plot} {failure}")
            png = await run_sync(
                untrusted_files.read_regular, folder / "plot.png", _MAX_PICTURE_BYTES
            )
        return hooks.Picture(png=base64.b64encode(png).decode())

    async def notify(self, step: hooks.Notify) -> str:
        """The command is the user's own, so it has their keys and no sandbox."""
        context, status = step.context, step.status
        environment, best = self._private_state.environment(context.run_id), status["best"] or {}
        facts = {key: status[key] for key in ("run_id", "state", "reason")}
        facts |= {"score": best.get("score", ""), "best": best.get("path", "")}
        variables = {f"HILLCLIMB_{k.upper()}": str(v).replace("\0", "") for k, v in facts.items()}
        async with self._folder() as folder:
            await anyio.Path(folder, "status.json").write_text(json.dumps(status) + "\n")
            argv = ["/bin/sh", "-c", context.settings.on_finish or ""]
            launch = _launch(
                step, argv, folder, without_extras_entry(environment) | variables
            )._replace(
                folder=context.project,
                stdin=str(folder / "status.json"),
                secrets=secrets_in(environment, context.routes),
            )
            return _failure(await self._spawner.run(launch), launch) or ""

    async def _ask_interface(self, step: hooks.Hook, command: str, *outputs: Path) -> str:
        context, lines = step.context, list[bytes]()
        script = f"{Workspace.at(context.folder).problem}/{context.problem.interface}"

        async def hear(line: bytes) -> None:
            if len(lines) < _MAX_TEXT_CHARACTERS:
                lines.append(line[:_MAX_TEXT_CHARACTERS])

        async with self._folder() as folder:
            argv = ["hillclimb.spaces", command, script, *map(str, outputs)]
            environment = self._private_state.environment(context.run_id)
            launch = self._confined(step, argv, folder, environment, list(outputs))
            report = await self._spawner.run(launch, hear)
        failure = _failure(report, launch)
        if failure and not (lines and report["exit_code"] == _VIOLATED):
            raise FailedPrecondition(
                f"{context.problem.interface} {failure.replace(f'{script}: ', '')}. Fix it in"
                f" {context.source}."
            )
        said = redact(b"\n".join(lines), launch.secrets)
        return said.decode(errors="replace")[:_MAX_TEXT_CHARACTERS]

    def _confined(
        self,
        step: hooks.Hook,
        module_and_arguments: list[str],
        folder: Path,
        environment: dict[str, str],
        readable: list[Path],
    ) -> Launch:
        context = step.context
        plain = for_steps(for_verifiers(environment, context), context, step.on)
        if rules := self._confinement.rules(context, environment, folder, offline=True):
            rules["readable"] += map(str, readable)
        argv = [context.python, "-m", *module_and_arguments]
        hidden, limits = secrets_in(plain, context.routes), limits_of(context, step.on)
        return _launch(step, argv, folder, plain)._replace(rules=rules, secrets=hidden, **limits)

    @asynccontextmanager
    async def _folder(self) -> AsyncIterator[Path]:
        folder = self._private_state.scratch(f"hook-{secrets.token_hex(6)}")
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
    predicate = describe_failure(report, launch)
    last_line = report["tail"].strip().rpartition("\n")[2][:400]
    return predicate and predicate + (f": {last_line}" if last_line else "")
