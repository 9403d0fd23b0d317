"""A supervisor runs one program at a time, times it, and outlives all that it started.

The control socket brings a `Launch` and takes a `Report` back, for as long as all goes well. Its
closing means "end now", so a cancelled step and a killed runner are the same case.
"""

import json
import math
import os
import select
import signal
import socket
import time
from contextlib import suppress

from hillclimbd.process import folders, kernel, tree
from hillclimbd.process.gauge import Gauge
from hillclimbd.process.limits import Limits
from hillclimbd.process.messages import HEARD, SIGNS, Ending, Launch, Report
from hillclimbd.process.output import CappedLog
from hillclimbd.process.program import Program, prepare_to_start_programs

# Between SIGTERM and SIGKILL.
GRACE_S = 1.0
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_CHUNK_BYTES = 1 << 16
_LONGEST_POLL_S = 86_400


def temp_folder(temp_root: str, supervisor: int) -> str:
    return os.path.join(temp_root, str(supervisor))


def _heritage() -> tuple[bytes, int, int]:
    """Return what one program can change of this process, and the next would inherit."""
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    return tree.read("/proc/self/limits"), priority, os.sched_getscheduler(0)


class Supervisor:
    def __init__(self, control: socket.socket, temp_root: str) -> None:
        os.setsid()
        kernel.wake_when_orphaned()
        prepare_to_start_programs()
        self._control = control
        self._temp_root = temp_root
        self._temp = temp_folder(temp_root, os.getpid())
        self._all_cpus = os.sched_getaffinity(0)
        self._heritage = _heritage()
        # What the runner has sent beyond the launch.
        self._unread = b""
        # Asked to go, it first ends the program, which would otherwise run on unwatched.
        for request in ENDING_SIGNALS:
            signal.signal(request, lambda *_: control.shutdown(socket.SHUT_RD))
        self._signals, signals_end = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(signals_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        """Return when the runner has no more use for it, or after a fault."""
        while order := self._next_order():
            kernel.prctl(kernel.PR_SET_NAME, tree.SUPERVISOR_NAME)
            answer: dict[str, object]
            try:
                if _heritage() != self._heritage:
                    raise OSError("an earlier program changed its supervisor's limits")
                folders.make_private(self._temp_root)
                os.mkdir(self._temp)
                answer = {"report": self._run(*order)}
            except OSError as error:
                tree.sweep()
                answer = {"fault": str(error)}
            with suppress(OSError):
                folders.remove(self._temp)
            kernel.prctl(kernel.PR_SET_NAME, tree.STANDBY_NAME)
            with suppress(OSError):
                self._control.sendall(json.dumps(answer).encode() + b"\n")
            if "fault" in answer:
                return

    def _next_order(self) -> tuple[Launch, int | None] | None:
        """With a descriptor, the program's standard output goes there instead of the log."""
        received, stdout = bytearray(), None
        while b"\n" not in received:
            try:
                chunk, descriptors, _, _ = socket.recv_fds(self._control, _CHUNK_BYTES, 1)
            except ConnectionError:
                return None
            if not chunk:
                return None
            received += chunk
            for stdout in descriptors:
                os.set_inheritable(stdout, False)
        line, _, self._unread = bytes(received).partition(b"\n")
        # Signs may have come too late for the last program.
        return Launch(*json.loads(line.lstrip(SIGNS))), stdout

    def _run(self, launch: Launch, stdout: int | None) -> Report:
        # The supervisor's own work, such as draining output, stays on these cores too.
        os.sched_setaffinity(0, launch.cpus or self._all_cpus)
        log = CappedLog(launch.log, launch.log_cap, launch.secrets)
        output, output_end = os.pipe()
        gauge = Gauge(launch)
        program = Program(launch, self._temp, output_end if stdout is None else stdout, output_end)
        started_at, start = program.started_at, program.start
        os.close(output_end)
        if stdout is not None:
            os.close(stdout)

        limits = Limits(launch.time_limit_s, launch.stall_limit_s, start)
        limits.tell(HEARD + self._unread, start)
        ending = self._watch(program, output, log, gauge, limits, start)
        wall_s = time.monotonic() - start
        program.kill()
        os.set_blocking(output, False)
        with suppress(BlockingIOError):
            while chunk := os.read(output, _CHUNK_BYTES):
                log.write(chunk)
        os.close(output)

        assert program.exit_code is not None
        return Report(
            **gauge.figures(program, wall_s),
            ending="memory" if ending != "cancel" and gauge.ran_out_of_memory(program) else ending,
            exit_code=program.exit_code,
            started_at=started_at,
            ended_at=started_at + wall_s,
            wall_s=wall_s,
            tail=log.close(),
        )

    def _watch(
        self,
        program: Program,
        output: int,
        log: CappedLog,
        gauge: Gauge,
        limits: Limits,
        start: float,
    ) -> Ending:
        """Return when the program has exited, or has had its time and its grace."""
        poller = select.poll()
        for descriptor in (self._signals, output, self._control.fileno()):
            poller.register(descriptor, select.POLLIN)
        ending: Ending = "exit"
        kill_at = math.inf

        while True:
            next_sample = start + gauge.next_sample_s
            wake = min(next_sample, limits.next_due if ending == "exit" else kill_at)
            ready = dict(poller.poll(min(max(wake - time.monotonic(), 0), _LONGEST_POLL_S) * 1000))
            now = time.monotonic()
            if output in ready:
                if chunk := os.read(output, _CHUNK_BYTES):
                    log.write(chunk)
                    limits.tell(HEARD, now)
                else:
                    poller.unregister(output)
            if self._signals in ready:
                os.read(self._signals, _CHUNK_BYTES)
                program.reap_ended()
            if program.exit_code is not None or now >= kill_at:
                return ending
            if now >= next_sample and gauge.sample(now - start):
                return "memory" if ending == "exit" else ending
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
