"""One supervisor for each program: it starts it, times it, and outlives all that it started.

The control socket brings one `Launch` and takes one `Report` back. Its closing means "end now",
so a cancelled step and a killed runner are the same case.
"""

import json
import math
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn

from hillclimbd.process import folders, kernel, landlock, seccomp, tree
from hillclimbd.process.gauge import Gauge
from hillclimbd.process.messages import HEARD, HOLD, Ending, Launch, Report
from hillclimbd.process.output import CappedLog

# Between SIGTERM and SIGKILL.
GRACE_S = 1.0
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# When the machine runs out of memory, the kernel is to end a step before anything else.
_OOM_SCORE = b"500"
_CHUNK_BYTES = 1 << 16


def supervise(control: socket.socket, stdout: int | None, temp_root: str) -> None:
    """Run one program. With `stdout`, its standard output goes there instead of the log."""
    os.setsid()
    kernel.prctl(kernel.PR_SET_NAME, tree.SUPERVISOR_NAME)
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    kernel.wake_when_orphaned()
    # Asked to go, it first ends the program, which would otherwise run on unwatched.
    for request in ENDING_SIGNALS:
        signal.signal(request, lambda *_: control.shutdown(socket.SHUT_RD))
    line = control.makefile("rb").readline()
    if not line.endswith(b"\n"):
        return
    temp = temp_folder(temp_root, os.getpid())
    answer: dict[str, object]
    try:
        _make_private(temp_root)
        os.makedirs(temp, exist_ok=True)
        answer = {"report": _Supervision(json.loads(line), control, temp).run(stdout)}
    except OSError as error:
        answer = {"fault": str(error)}
    tree.sweep()
    with suppress(OSError):
        folders.remove(temp)
    with suppress(OSError):
        control.sendall(json.dumps(answer).encode() + b"\n")


def temp_folder(temp_root: str, supervisor: int) -> str:
    return os.path.join(temp_root, str(supervisor))


def _make_private(folder: str) -> None:
    """A cleaner of /tmp may have removed the folder, and anyone may have made it since."""
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")


class _Limits:
    """When a program has had its time. Nothing falls due while the runner holds the clock."""

    def __init__(self, time_limit_s: float, stall_limit_s: float | None, start: float) -> None:
        self._stall_limit_s = stall_limit_s or math.inf
        self._timeout_at = start + time_limit_s
        self._stall_at = start + self._stall_limit_s
        self._held_since: float | None = None
        self._cancelled = False

    @property
    def next_due(self) -> float:
        return math.inf if self._held_since else min(self._timeout_at, self._stall_at)

    def tell(self, signs: bytes, now: float) -> None:
        """No bytes at all are the end of the control socket."""
        self._cancelled = not signs or self._cancelled
        self._stall_at = now + self._stall_limit_s
        if last := signs.replace(HEARD, b"")[-1:]:
            self._timeout_at += now - (self._held_since or now)
            self._held_since = now if last == HOLD else None

    def ending(self, now: float) -> Ending:
        if self._cancelled:
            return "cancel"
        if now < self.next_due:
            return "exit"
        return "timeout" if now >= self._timeout_at else "stall"


class _Supervision:
    def __init__(self, launch: Launch, control: socket.socket, temp: str) -> None:
        self._launch = launch
        self._control = control
        self._temp = temp
        self._statuses: dict[int, int] = {}

    def run(self, stdout: int | None) -> Report:
        launch = self._launch
        if launch["cpus"]:
            # The supervisor's own work, such as draining output, stays on these cores too.
            os.sched_setaffinity(0, launch["cpus"])
        log = CappedLog(launch["log"], launch["log_cap"], launch["secrets"])
        output, output_end = os.pipe()
        gauge = Gauge(launch)
        child = self._start(output_end if stdout is None else stdout, output_end)
        started_at, start = time.time(), time.monotonic()
        os.close(output_end)

        ending = self._watch(child, output, log, gauge, start)
        wall_s = time.monotonic() - start
        if launch["cgroup"]:
            with suppress(OSError):  # Before Linux 5.14, the sweep has to do.
                _write(f"{launch['cgroup']}/cgroup.kill", b"1")
        self._statuses |= tree.sweep()
        os.set_blocking(output, False)
        with suppress(BlockingIOError):
            while chunk := os.read(output, _CHUNK_BYTES):
                log.write(chunk)

        return Report(
            **gauge.figures(wall_s),
            ending="memory" if ending != "cancel" and gauge.ran_out_of_memory else ending,
            exit_code=os.waitstatus_to_exitcode(self._statuses[child]),
            started_at=started_at,
            ended_at=started_at + wall_s,
            wall_s=wall_s,
            tail=log.close(),
        )

    def _start(self, stdout: int, stderr: int) -> int:
        """Return once the program runs. A successful exec closes the pipe without a word."""
        complaints, complaints_end = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                self._become_program(stdout, stderr)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                message = f"cannot start {self._launch['argv'][0]}: {cause}"
                os.write(complaints_end, message.encode(errors="replace"))
            finally:
                os._exit(127)
        os.close(complaints_end)
        if complaint := os.read(complaints, _CHUNK_BYTES):
            raise OSError(complaint.decode())
        return child

    def _become_program(self, stdout: int, stderr: int) -> NoReturn:
        launch = self._launch
        # In a group of its own, a script's `kill 0` cannot reach the supervisor.
        os.setpgid(0, 0)
        if launch["cgroup"]:
            _write(f"{launch['cgroup']}/cgroup.procs", b"0")
        with suppress(OSError):  # It may be higher already.
            _write("/proc/self/oom_score_adj", _OOM_SCORE)
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        for inherited in (signal.SIGPIPE, signal.SIGXFSZ, *ENDING_SIGNALS):
            signal.signal(inherited, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(launch["stdin"], os.O_RDONLY), 0)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        os.chdir(launch["folder"])

        rules = launch["rules"]
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
        if rules and os.geteuid() == 0:
            kernel.drop_capabilities()
        if rules and landlock.abi():
            rules["writable"].append(self._temp)
            landlock.restrict(rules)
        if (rules or launch["cpus"]) and seccomp.available():
            seccomp.restrict(pinned=bool(launch["cpus"]), offline=bool(rules and rules["offline"]))
        own = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), self._temp) | {"PWD": launch["folder"]}
        os.execvpe(launch["argv"][0], launch["argv"], launch["environment"] | own)

    def _watch(self, child: int, output: int, log: CappedLog, gauge: Gauge, start: float) -> Ending:
        """Return when the child has exited, or has had its time and its grace."""
        exited = os.pidfd_open(child)
        poller = select.poll()
        for descriptor in (exited, output, self._control.fileno()):
            poller.register(descriptor, select.POLLIN)
        ending: Ending = "exit"
        limits = _Limits(self._launch["time_limit_s"], self._launch["stall_limit_s"], start)
        kill_at = math.inf

        while True:
            next_sample = start + gauge.next_sample_s
            wake = min(next_sample, limits.next_due if ending == "exit" else kill_at)
            ready = dict(poller.poll(max(wake - time.monotonic(), 0) * 1000))
            now = time.monotonic()
            if output in ready:
                if chunk := os.read(output, _CHUNK_BYTES):
                    log.write(chunk)
                    limits.tell(HEARD, now)
                else:
                    poller.unregister(output)
            if exited in ready or now >= kill_at:
                return ending
            if now >= next_sample:
                if gauge.sample(now - start):
                    return "memory" if ending == "exit" else ending
                self._reap_orphans()
            if self._control.fileno() in ready:
                limits.tell(self._hear(), now)
            if ending == "exit" and (ending := limits.ending(now)) != "exit":
                poller.unregister(self._control)
                kill_at = now + GRACE_S
                for pid in tree.descendants():
                    tree.send(pid, signal.SIGTERM)

    def _hear(self) -> bytes:
        try:
            return self._control.recv(_CHUNK_BYTES)
        except ConnectionError:
            return b""

    def _reap_orphans(self) -> None:
        """Those that have ended would otherwise pile up as zombies."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._statuses[ended[0]] = ended[1]


def _write(path: str, value: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(value)
