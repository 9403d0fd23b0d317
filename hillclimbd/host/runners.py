"""Starting each user's runner, and replacing it when it is lost."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import psutil
import structlog
from anyio.abc import Process, TaskGroup, TaskStatus, UNIXSocketStream

from hillclimb_client.errors import Unavailable
from hillclimbd.host.locks import lock
from hillclimbd.model.calls import Call, Reply
from hillclimbd.rpc import Caller, Link, LinkLost

_MAX_REPLY_BYTES = 1 << 26
# For a cancelled step to end, and for a lost runner's processes to go. Either takes a second.
_PATIENCE_S = 15.0

log = structlog.get_logger()


@dataclass
class _Runner:
    process: Process
    caller: Caller


@dataclass
class _Seat:
    runner: _Runner | None = None
    # Held while a runner starts, and while a lost one's processes go.
    changing: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))


class Runners:
    def __init__(self, tasks: TaskGroup, state: Path) -> None:
        """Cancelling `tasks` ends the runners and all that they started."""
        self._tasks = tasks
        self._state = state
        self._seats: dict[int, _Seat] = {}

    async def call(
        self, uid: int, step: Call[Reply], on_item: Callable[[Any], None] | None = None
    ) -> Reply:
        """However this ends, the step's processes are gone by then."""
        seat = self._seats.setdefault(uid, _Seat())
        async with seat.changing:
            if seat.runner is None:
                await self._start(uid, seat)
            assert seat.runner
            caller = seat.runner.caller
        try:
            return await caller.call(step, on_item)
        except LinkLost:
            raise Unavailable(
                "The runner process was lost. The daemon's log may say why."
            ) from None

    def is_inside_step(self, pid: int) -> bool:
        """Supervisors are subreapers, so nothing that a step starts leaves its runner's tree."""
        runners = {seat.runner.process.pid for seat in self._seats.values() if seat.runner}
        if not runners or pid == 0:  # 0 is a peer in an outer PID namespace.
            return False
        try:
            while pid and pid not in runners:
                pid = psutil.Process(pid).ppid()
        except psutil.NoSuchProcess:
            return True  # Exiting after connecting must not hide where a connection came from.
        except psutil.AccessDenied:
            return False
        return pid in runners

    async def _start(self, uid: int, seat: _Seat) -> None:
        try:
            with anyio.CancelScope(shield=True):  # The runner serves other callers too.
                seat.runner = await self._tasks.start(self._keep, uid, seat)
        except OSError as error:
            raise Unavailable(
                f"Cannot start a runner: {error}. If hillclimbd was reinstalled or its state folder"
                " removed, run `hillclimb daemon stop`."
            ) from None

    async def _keep(self, uid: int, seat: _Seat, task_status: TaskStatus[_Runner]) -> None:
        folder = self._state / "users" / str(uid)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            process = await self._spawn(folder, theirs)
            stream = await UNIXSocketStream.from_socket(ours.dup())
        log.info("runner started", uid=uid, pid=process.pid)
        try:
            async with Link.over(stream, _MAX_REPLY_BYTES) as link:
                caller = Caller(link, _PATIENCE_S, on_hang=lambda: _kill(process))
                task_status.started(_Runner(process, caller))
                await caller.listen()
            log.warning("runner lost", uid=uid, pid=process.pid)
        finally:
            with anyio.CancelScope(shield=True):
                async with seat.changing:
                    await self._bury(process, folder)
                    seat.runner = None
                    caller.abandon()

    async def _spawn(self, folder: Path, link: socket.socket) -> Process:
        # The runner, its launcher and the supervisors share this lock: while any of them lives,
        # even from a daemon that was killed, its verifiers may still be on their cores.
        lifeline = await lock(folder / "lifeline", _PATIENCE_S)
        if lifeline is None:
            raise Unavailable(
                f"Processes of an earlier runner are still alive. `fuser {folder}/lifeline` lists"
                " them; end them and try again."
            )
        try:
            passed = [link.fileno(), lifeline]
            command = [sys.executable, "-P", "-m", "hillclimbd.runner"]
            return await anyio.open_process(
                [*command, *map(str, passed), self._state, folder],
                stdin=subprocess.DEVNULL,
                stdout=None,
                stderr=None,
                cwd="/",
                pass_fds=passed,
                start_new_session=True,
            )
        finally:
            os.close(lifeline)

    async def _bury(self, process: Process, folder: Path) -> None:
        with anyio.move_on_after(_PATIENCE_S):
            await process.wait()
        _kill(process)
        await process.aclose()
        with suppress(OSError):
            if (lifeline := await lock(folder / "lifeline", _PATIENCE_S)) is not None:
                os.close(lifeline)


def _kill(process: Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()
