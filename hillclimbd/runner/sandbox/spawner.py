"""The runner's API for running a program. It starts the launcher and talks to supervisors."""

import json
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import size
from hillclimbd.rpc.socket_stream import SocketStream
from hillclimbd.runner.sandbox import kernel, process_tree
from hillclimbd.runner.sandbox.messages import HEARD, Launch, Report
from hillclimbd.system.tasks import Signal

OnLine = Callable[[bytes], Awaitable[None]]

_MAX_LINE_BYTES = 1 << 24
# A supervisor that has had no program for this long is dismissed.
_STANDBY_S = 2.0


class LaunchFault(OSError):
    """The program could not be started or supervised. This says nothing about the program."""


class SupervisorChannel:
    """Sends control bytes to a program's supervisor. They are dropped when no program runs."""

    def __init__(self) -> None:
        self.line: socket.socket | None = None

    def send(self, sign: bytes) -> None:
        with suppress(OSError):
            if self.line:
                self.line.send(sign)


class _Standby(NamedTuple):
    """A supervisor without a program."""

    control: socket.socket
    kind: str
    expires_at: float


class Spawner:
    """Runs programs through a launcher, which it starts on first use and replaces if it dies."""

    def __init__(self, lifeline: int) -> None:
        # Short, because programs make sockets in their temp folders and addresses are limited.
        self.temp_root = os.path.join(tempfile.gettempdir(), f"hillclimb-{secrets.token_hex(6)}")
        self._lifeline = lifeline
        self._lost_a_launcher = False
        # The third subreaper, for what a launcher that was killed leaves behind.
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        self._launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._standby: deque[_Standby] = deque()
        # A supervisor in a mount namespace may not see later mounts, so it is replaced after any.
        self._mount_changes = 0
        self._mounts = select.poll()
        self._mounts.register(os.open("/proc/self/mounts", os.O_RDONLY), select.POLLPRI)
        self._stood_by = Signal()

    async def dismiss_idle_supervisors(self) -> None:
        """Forking a supervisor costs more than most of a step, so each is kept for a while."""
        while True:
            if not self._standby:
                await self._stood_by.wait()
            elif (due := self._standby[0].expires_at) > anyio.current_time():
                await anyio.sleep_until(due)
            else:
                self._standby.popleft().control.close()

    def close(self) -> None:
        while self._standby:
            self._standby.pop().control.close()
        if self._launcher:
            self._wake_helpers()
            process, link = self._launcher
            self._launcher = None
            link.close()
            process.wait()

    async def run(
        self,
        launch: Launch,
        on_line: OnLine | None = None,
        channel: SupervisorChannel | None = None,
    ) -> Report:
        """Return when no process of the program is left, also when cancelled.

        With `on_line`, standard output goes there instead of the log.
        """
        if on_line is None:
            return await self._supervised(launch, None, channel)
        output, output_end = os.pipe()
        os.set_blocking(output, False)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_relay, output, on_line)
                try:
                    report = await self._supervised(launch, output_end, channel)
                finally:
                    os.close(output_end)
            return report
        finally:
            os.close(output)

    async def _supervised(
        self, launch: Launch, stdout: int | None, channel: SupervisorChannel | None
    ) -> Report:
        self._mount_changes += len(self._mounts.poll(0))
        kind = f"{launch.kind} {self._mount_changes}"
        control = self._take_supervisor(kind)
        launcher, wire, answer = self._launcher, SocketStream(control), bytearray()
        try:
            with suppress(anyio.BrokenResourceError, ConnectionError):
                if stdout is not None:
                    socket.send_fds(control, [HEARD], [stdout])
                await wire.send(json.dumps(launch).encode() + b"\n")
            if channel:
                channel.line = control
            await _read_answer(wire, answer)
            report = _report_in(answer)
        except BaseException:
            with control, anyio.CancelScope(shield=True), suppress(OSError):
                await wire.send_eof()
                self._wake_helpers()
                await _read_answer(wire, answer)
            raise
        finally:
            if channel:
                channel.line = None
            self._sweep_orphans()
        if launcher is self._launcher:
            self._standby.append(_Standby(control, kind, anyio.current_time() + _STANDBY_S))
            self._stood_by.fire()
        else:
            control.close()
        return report

    def _take_supervisor(self, kind: str) -> socket.socket:
        """Without its launcher, nothing would tell of the end of a killed supervisor's program."""
        while fit := next((each for each in reversed(self._standby) if each.kind == kind), None):
            self._standby.remove(fit)
            control = fit.control
            if self._has_launcher and not _has_hung_up(control):
                return control
            control.close()
        control, theirs = socket.socketpair()
        with theirs:
            try:
                self._hand_over(theirs.fileno())
            except OSError:
                control.close()
                raise
        return control

    @property
    def _has_launcher(self) -> bool:
        return self._launcher is not None and self._launcher[0].poll() is None

    def _wake_helpers(self) -> None:
        """One that somebody has stopped would never end its program."""
        if self._launcher and self._has_launcher:
            for pid in (launcher := self._launcher[0].pid), *process_tree.children(launcher):
                process_tree.send(pid, signal.SIGCONT)

    def _sweep_orphans(self) -> None:
        self._lost_a_launcher |= not self._has_launcher
        if self._lost_a_launcher:
            own = self._launcher[0].pid if self._launcher else None
            process_tree.sweep(keep=lambda pid: pid == own or process_tree.is_supervisor(pid))

    def _hand_over(self, control: int) -> None:
        if self._launcher:
            try:
                socket.send_fds(self._launcher[1], [b"\0"], [control])
                return
            except ConnectionError:
                self._lost_a_launcher = True
                self.close()
        link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            passed = [theirs.fileno(), self._lifeline]
            command = [sys.executable, "-P", "-m", "hillclimbd.runner.sandbox.launcher"]
            process = subprocess.Popen(
                [*command, *map(str, passed), self.temp_root],
                pass_fds=passed,
                start_new_session=True,
            )
        self._launcher = process, link
        socket.send_fds(link, [b"\0"], [control])


def _has_hung_up(control: socket.socket) -> bool:
    try:
        control.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


async def _read_answer(stream: SocketStream, into: bytearray) -> None:
    """Both a whole line and the end of the stream say that no process of the program is left."""
    with suppress(anyio.BrokenResourceError, anyio.EndOfStream):
        while not into.endswith(b"\n"):
            into += await stream.receive()


def _report_in(answer: bytearray) -> Report:
    if not answer.endswith(b"\n"):
        raise LaunchFault("the program's supervisor was lost")
    message = json.loads(answer)
    if "fault" in message:
        raise LaunchFault(message["fault"])
    report: Report = message["report"]
    if report["ending"] == "cancel":
        raise LaunchFault("the program's supervisor was told to end")
    return report


async def _relay(output: int, on_line: OnLine) -> None:
    rest = b""
    while True:
        await anyio.wait_readable(output)
        chunk = os.read(output, 1 << 16)
        if not chunk:
            break
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[:_MAX_LINE_BYTES]
        for line in lines:
            await on_line(line)
    if rest:
        await on_line(rest)


def namespace_obstacle() -> str:
    """Ask a new process, because the probe forks, which is not safe among this one's threads."""
    probe = "from hillclimbd.runner.sandbox.namespaces import obstacle; print(obstacle())"
    asked = subprocess.run([sys.executable, "-Pc", probe], capture_output=True, check=True)
    return asked.stdout.decode().strip()


def describe_failure(report: Report, launch: Launch) -> str | None:
    """Say how a program failed, as the predicate of a sentence. None means that it did not."""
    if report["ending"] == "timeout":
        return f"hit its timeout of {format_duration(launch.time_limit_s)}"
    if report["ending"] == "stall":
        return f"stalled: it printed nothing for {format_duration(launch.stall_limit_s or 0)}"
    if report["ending"] in ("memory", "disk"):
        return _describe_shortage(report, launch)
    if report["ending"] == "stray_writer":
        return "left a process running that wrote the result file"
    code = report["exit_code"]
    if code == 0:
        return None
    # A shell passes on a child's death by signal as 128 plus its number.
    name = {s.value: s.name for s in signal.Signals}.get(-code if code < 0 else code - 128)
    if code < 0:
        return f"was killed by {name or f'signal {-code}'}"
    return f"exited with code {code}" + (f" ({name})" if name else "")


def _describe_shortage(report: Report, launch: Launch) -> str:
    what, shortage = report["ending"], report["shortage"]
    if shortage and (left := shortage["left_bytes"]) is not None:
        return f"ran out of {what}: it held {size(shortage['held_bytes'])}, with {size(left)} left"
    if what == "disk":
        return f"ran out of disk: it may write {size(launch.disk_bytes or 0)}"
    cap = launch.memory_bytes
    return "ran out of memory" + (f": it may use {size(cap)}" if cap else "")
