"""Keeps one confined process for each search that has a strategy or templates of the user's."""

import json
import math
import os
import re
import secrets
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from anyio.to_thread import run_sync

import hillclimb_client
import hillclimbd
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.extension_steps import Choose, Chosen, InSearch, Render
from hillclimbd.runner.confinement import machine_faults
from hillclimbd.runner.extensions.host import is_ours
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.sandbox.messages import Launch
from hillclimbd.runner.sandbox.spawner import describe_failure
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.run_folder import Workspace
from hillclimbd.system.tasks import first_cause

# Beyond its own timer, for starting on a busy machine.
_MARGIN_S = 60.0
_LIFETIME_S = 1e9
_SHOWN_LINES = 20
_FRAME = re.compile(r'^  File "(.*)", line .*', re.M)


class ExtensionHosts:
    def __init__(self, resources: StepResources) -> None:
        self._resources = resources
        self._hosts: dict[tuple[str, str], _Host] = {}
        self._tasks: TaskGroup | None = None

    async def serve(self, task_status: TaskStatus[None]) -> None:
        async with anyio.create_task_group() as self._tasks:
            task_status.started()
            await anyio.sleep_forever()

    async def choose(self, step: Choose) -> Chosen:
        what = f"The strategy {step.context.settings.strategy}"
        return Chosen.model_validate(await self._ask(step, "choose", what, "strategy_failed"))

    async def render(self, step: Render) -> list[str]:
        what = f"A template in {step.context.settings.prompts}"
        return list(await self._ask(step, "render", what, "template_failed"))

    async def close(self, run_id: str) -> None:
        for key in [key for key in self._hosts if key[0] == run_id]:
            await self._hosts.pop(key).close()

    async def _ask(self, step: InSearch, method: str, what: str, reason_code: str) -> Any:
        key = step.context.run_id, step.search
        if key not in self._hosts or self._hosts[key].ended.is_set():
            assert self._tasks
            self._hosts[key] = _Host(await run_sync(self._prepare, step))
            self._tasks.start_soon(self._hosts[key].run, self._resources)
        host, limit_s = self._hosts[key], step.context.settings.budget.extension_timeout_s
        request = step.model_dump(exclude={"context", "on"}) | {
            "method": method,
            "limit_s": limit_s,
        }
        try:
            with anyio.move_on_after(limit_s + _MARGIN_S):
                return await host.ask(request, step.on.mask)
        except (anyio.EndOfStream, ValueError):
            pass
        except BaseException:  # Its late reply would be taken for that of the next request.
            await host.close()
            raise
        timed_out = time.monotonic() - host.asked_at >= limit_s
        await host.close()
        await run_sync(machine_faults.require_sound_machine, step.context)
        how, said = host.failure, host.output.strip().splitlines()[-_SHOWN_LINES:]
        if timed_out or not how:
            how = f"took over {format_duration(limit_s)} (budget.extension_timeout_s)"
            frames = [each[0] for each in _FRAME.finditer(host.output) if not is_ours(each[1])]
            said = frames[::-1][:_SHOWN_LINES]
        raise FailedPrecondition(
            "\n".join([f"{what} {how}:", *said, "Mend it."]), reason_code=reason_code
        )

    def _prepare(self, step: InSearch) -> Launch:
        context, resources = step.context, self._resources
        Workspace.at(context.folder).require()
        folder = resources.private_state.scratch(f"extensions-{secrets.token_hex(6)}")
        (given := folder / "given").mkdir(parents=True)
        (own := folder / "own").mkdir()
        shutil.copyfile(Workspace.at(context.folder).extensions, given / "files.json")
        os.mkfifo(given / "signals")
        packages = [os.path.dirname(each.__file__ or "") for each in (hillclimbd, hillclimb_client)]
        launch = Launch(
            argv=[sys.executable, "-Pm", "hillclimbd.runner.extensions.host", str(given)],
            folder=str(own),
            environment=resources.private_state.environment(context.run_id),
            cpus=step.on.mask,
            cgroup=None,
            time_limit_s=_LIFETIME_S,
            log=str(own / "host.log"),
            stdin=str(given / "signals"),
        )
        launch = resources.confined(launch, context, step.on, [given, sys.prefix, *packages])
        launch.environment["PYTHONPATH"] = installation = os.path.dirname(packages[0])
        if launch.rules:
            launch.rules["listable"].append(installation)
        return launch


class _Host:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._folder = Path(launch.folder).parent
        # Open for reading too, so that neither side's open waits for the other.
        self._signals = os.open(launch.stdin, os.O_RDWR)
        self._send, self._replies = anyio.create_memory_object_stream[bytes](math.inf)
        self._scope = anyio.CancelScope()
        self._pid: int | None = None
        self.ended = anyio.Event()
        self.asked_at = math.inf
        # How it ended by itself, and what it printed last.
        self.failure: str | None = None
        self.output = ""

    async def run(self, resources: StepResources) -> None:
        try:
            with self._scope:
                report = await resources.spawner.run(self._launch, self._send.send)
                self.failure = describe_failure(report, self._launch) or "exited"
                self.output = report["tail"]
        except* OSError as faults:
            self.failure = f"could not be run ({first_cause(faults)})"
        finally:
            os.close(self._signals)
            self._send.close()
            folders.remove(self._folder)
            self.ended.set()

    async def ask(self, request: dict[str, Any], cpus: list[int] | None) -> Any:
        """Requests come one at a time. The agents' cores may have changed since the last."""
        if self._pid and cpus:
            with suppress(OSError):
                os.sched_setaffinity(self._pid, cpus)
        # Its first line is written before any code of the user's runs.
        self._pid = self._pid or int(await self._replies.receive())
        self.asked_at = time.monotonic()
        if not self.ended.is_set():
            (self._folder / "given/request.json").write_text(json.dumps(request))
            os.write(self._signals, b"\n")
        return json.loads(await self._replies.receive())

    async def close(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.ended.wait()
        self._replies.close()
