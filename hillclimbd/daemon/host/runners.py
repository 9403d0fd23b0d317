"""Each user's runner: started on demand, watched, and replaced when it is lost or hangs."""

import os
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import psutil
import structlog
from anyio.abc import TaskGroup, TaskStatus

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError, Unavailable
from hillclimbd.daemon.host import installation
from hillclimbd.daemon.host.accounts import Accounts
from hillclimbd.daemon.host.cgroups import Cgroups
from hillclimbd.daemon.host.runner_process import RunnerProcess
from hillclimbd.model.machine import Limits
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.rpc_calls import Call, Reply
from hillclimbd.model.steps import Ping, Placed
from hillclimbd.rpc.link import Caller, Link, LinkLost
from hillclimbd.rpc.socket_stream import SocketStream
from hillclimbd.system.tasks import Signal

_MAX_REPLY_BYTES = 1 << 27
# An idle runner is stopped, to free its memory.
_IDLE_S = 300.0
# A runner greets once it has loaded, which on a busy machine may take longer than any reply.
_LOADING_S = 60.0
_PINGS_IN_A_TIMEOUT = 4

log = structlog.get_logger()


@dataclass
class _UserRunner:
    caller: Caller | None = None
    pid: int | None = None
    # Ends the present runner. True kills it at once.
    stop: Callable[[bool], None] = lambda hangs: None
    groups: tuple[int, ...] | None = None
    outdated: bool = False
    uses: int = 0
    used: Signal = field(default_factory=Signal)
    starting: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    # Held for a runner's whole life, until the last of its processes is gone.
    taken: anyio.Lock = field(default_factory=anyio.Lock)


@dataclass
class Runners:
    """All users' runner processes. Cancelling `tasks` ends them, and all that they started."""

    tasks: TaskGroup
    state: Path
    accounts: Accounts
    cgroups: Cgroups | None
    limits: Callable[[], Limits]
    _by_user: dict[int, _UserRunner] = field(default_factory=lambda: defaultdict(_UserRunner))
    _installation: installation.Installation = field(default_factory=installation.Installation)

    async def call(
        self,
        uid: int,
        step: Call[Reply],
        on_item: Callable[[Any], None] | None = None,
        timer: anyio.CancelScope | None = None,
    ) -> Reply:
        """However this ends, the step's processes are gone by then.

        A step that holds cores is cut off once it is overdue. With `timer`, the caller can move
        that deadline.
        """
        before = await self._installation.settled(self._patience_s())
        try:
            reply = await self._call(uid, step, on_item, timer)
        except FailedPrecondition:
            _require_same_installation(before)
            raise
        if isinstance(reply, Measurement) and reply.error:
            _require_same_installation(before)
        return reply

    async def _call(
        self,
        uid: int,
        step: Call[Reply],
        on_item: Callable[[Any], None] | None,
        timer: anyio.CancelScope | None,
    ) -> Reply:
        with self.in_use(uid):
            caller = await self._caller(uid)
            try:
                with timer or anyio.CancelScope() as timer:
                    if isinstance(step, Placed):
                        timer.deadline = anyio.current_time() + step.longest_s + self._patience_s()
                    async with self._contained(uid, step) as contained:
                        return await caller.call(contained, on_item)
            except LinkLost:
                raise Unavailable(
                    "The runner process was lost. The daemon's log may say why."
                ) from None
        raise Unavailable("A step outlasted its time limit, because its supervisor hung.")

    @contextmanager
    def in_use(self, uid: int) -> Iterator[None]:
        """Keep the user's runner, also between steps."""
        entry = self._by_user[uid]
        entry.uses += 1
        entry.used.fire()
        try:
            yield
        finally:
            entry.uses -= 1
            self._replace_if_outdated(entry)

    def notice_groups(self, uid: int, groups: tuple[int, ...]) -> None:
        """Replace the runner as soon as it is idle, if its user's groups have changed."""
        entry = self._by_user[uid]
        entry.outdated = entry.groups not in (None, groups)
        self._replace_if_outdated(entry)

    async def kill_when_overdue(self) -> None:
        """The daemon is stopping, and no user's slow disk may hold that up."""
        while True:
            await anyio.sleep(self._patience_s())
            for entry in self._by_user.values():
                entry.stop(True)

    def _replace_if_outdated(self, entry: _UserRunner) -> None:
        if entry.outdated and not entry.uses:
            entry.outdated = False
            entry.stop(False)

    def is_inside_step(self, pid: int) -> bool:
        """Supervisors are subreapers, so nothing that a step starts leaves its runner's tree."""
        runners = {entry.pid for entry in self._by_user.values() if entry.pid}
        if not runners or pid == 0:  # 0 is a peer in an outer PID namespace.
            return False
        try:
            while pid and pid not in runners:
                pid = psutil.Process(pid).ppid()
        except psutil.NoSuchProcess:
            # Exiting after connecting must not hide where a connection came from. A process that
            # lives on is one that /proc is mounted to hide from us.
            return not _exists(pid)
        except psutil.AccessDenied:
            return False
        return pid in runners

    def _patience_s(self) -> float:
        return self.limits().runner_timeout_s

    @asynccontextmanager
    async def _contained(self, uid: int, step: Call[Reply]) -> AsyncIterator[Call[Reply]]:
        if not (self.cgroups and isinstance(step, Placed) and step.starts_processes):
            yield step
            return
        async with self.cgroups.step(uid, step.on, self.limits().max_step_tasks) as on:
            yield step.model_copy(update={"on": on})

    async def _caller(self, uid: int) -> Caller:
        entry = self._by_user[uid]
        async with entry.starting:
            if entry.caller:
                return entry.caller
            try:
                with anyio.CancelScope(shield=True):  # The runner serves other callers too.
                    caller: Caller = await self.tasks.start(self._manage, uid, entry)
            except OSError as error:
                raise Unavailable(
                    f"Cannot start a runner: {error}. If hillclimbd was reinstalled or its state"
                    " folder removed, run `hillclimb daemon stop`.",
                    reason_code="runner_cannot_start",
                ) from None
            return caller

    async def _manage(self, uid: int, entry: _UserRunner, task_status: TaskStatus[Caller]) -> None:
        async with entry.taken:
            process = RunnerProcess(uid, self.state, self.accounts, self.cgroups)
            ours, theirs = socket.socketpair()
            with ours, theirs:
                await process.start(theirs, self._patience_s())
                stream = SocketStream(ours.dup())
            log.info("runner started", uid=uid, pid=process.pid)
            self.tasks.start_soon(process.relay_log)
            entry.pid, entry.groups, entry.outdated = process.pid, process.groups, False
            hung = False

            def stop(hangs: bool) -> None:
                nonlocal hung
                hung |= hangs
                entry.caller = None if entry.caller is caller else entry.caller
                duties.cancel_scope.cancel()

            try:
                async with (
                    Link.over(stream, _MAX_REPLY_BYTES) as link,
                    anyio.create_task_group() as duties,
                ):
                    entry.caller = caller = Caller(link, self._patience_s, lambda: stop(True))
                    entry.stop = stop
                    duties.start_soon(self._watch, entry, caller, stop)
                    task_status.started(caller)
                    await caller.listen()
                    log.warning("runner lost", uid=uid, pid=process.pid)
                    stop(hangs=False)
            except Exception:  # It must not bring down the other users' runners.
                log.exception("runner's link failed", uid=uid)
            finally:
                entry.caller = entry.groups = None
                if hung:
                    log.warning("runner hangs, and is killed", uid=uid, pid=process.pid)
                with anyio.CancelScope(shield=True):
                    await process.reap(0 if hung else self._patience_s())
                entry.pid = None
                caller.abandon()

    async def _watch(
        self, entry: _UserRunner, caller: Caller, stop: Callable[[bool], None]
    ) -> None:
        """Stop a runner that is idle, or that is in use and does not answer."""
        patience_s = _LOADING_S
        while True:
            if not entry.uses:
                with anyio.move_on_after(_IDLE_S) as idle:
                    await entry.used.wait()
                if idle.cancelled_caught and not entry.uses:
                    return stop(False)
            with anyio.move_on_after(patience_s) as silence, suppress(HillclimbError):
                await caller.call(Ping(), abandon_on_cancel=True)
            if silence.cancelled_caught:
                return stop(True)
            patience_s = self._patience_s()
            await anyio.sleep(patience_s / _PINGS_IN_A_TIMEOUT)


def _require_same_installation(before: installation.State) -> None:
    """A step may have failed for want of our own files. This error has it tried again."""
    if installation.state() != before:
        raise Unavailable(
            "hillclimbd was reinstalled during a step. Try again.", reason_code="reinstalled"
        )


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
