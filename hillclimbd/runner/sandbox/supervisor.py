"""A supervisor runs one program at a time, times it, and outlives all that it started.

The control socket brings a `Launch` and takes a `Report` back, for as long as all goes well. Its
closing means "end now", so a cancelled step and a killed runner are the same case. All its
programs are of one `Launch.kind`, since it cannot leave the namespaces that it has entered.
"""

import json
import math
import os
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress

from hillclimbd.runner.sandbox import folders, kernel, namespaces, process_tree
from hillclimbd.runner.sandbox.disk_usage import DiskUsage
from hillclimbd.runner.sandbox.isolation import Isolation
from hillclimbd.runner.sandbox.messages import HEARD, SIGNS, Ending, Launch, Report, receive
from hillclimbd.runner.sandbox.output import CappedLog
from hillclimbd.runner.sandbox.program import Program, prepare_to_start_programs
from hillclimbd.runner.sandbox.resource_usage import ResourceUsage
from hillclimbd.runner.sandbox.syscall_monitor import SyscallMonitor
from hillclimbd.runner.sandbox.time_limits import TimeLimits
from hillclimbd.system import kernel_files

# Between SIGTERM and SIGKILL.
GRACE_S = 1.0
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_CHUNK_BYTES = 1 << 16
_LONGEST_POLL_S = 86_400


def temp_folder(temp_root: str, supervisor: int) -> str:
    return os.path.join(temp_root, str(supervisor))


def _process_settings() -> tuple[bytes, int, int]:
    """Return what one program can change of this process, and the next would inherit."""
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    return kernel_files.read("/proc/self/limits"), priority, os.sched_getscheduler(0)


class Supervisor:
    def __init__(self, control: socket.socket, temp_root: str) -> None:
        os.setsid()
        kernel.wake_when_orphaned()
        prepare_to_start_programs()
        self._control = control
        self._temp_root = temp_root
        self._temp = temp_folder(temp_root, os.getpid())
        self._all_cpus = os.sched_getaffinity(0)
        self._initial_settings = _process_settings()
        self._namespaces: namespaces.Namespaces | None = None
        # What the runner has sent beyond the launch.
        self._unread = b""
        # On these signals it ends the program before it exits, or that would run unwatched.
        for number in ENDING_SIGNALS:
            signal.signal(number, lambda *_: control.shutdown(socket.SHUT_RD))
        self._signals, signals_end = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(signals_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        """Return when the runner has no more use for it, or after a fault."""
        while request := self._next_request():
            kernel.prctl(kernel.PR_SET_NAME, process_tree.SUPERVISOR_NAME)
            answer: dict[str, object]
            try:
                if _process_settings() != self._initial_settings:
                    raise OSError("an earlier program changed its supervisor's limits")
                folders.make_private(self._temp_root)
                os.mkdir(self._temp)
                answer = {"report": self._run(*request)}
            except OSError as error:
                process_tree.sweep()
                answer = {"fault": str(error)}
            with suppress(OSError):
                folders.remove(self._temp)
            kernel.prctl(kernel.PR_SET_NAME, process_tree.STANDBY_NAME)
            with suppress(OSError):
                self._control.sendall(json.dumps(answer).encode() + b"\n")
            if "fault" in answer:
                return

    def _next_request(self) -> tuple[Launch, int | None] | None:
        """With a descriptor, the program's standard output goes there instead of the log."""
        received, stdout = bytearray(), None
        while b"\n" not in received:
            chunk, descriptor = receive(self._control, _CHUNK_BYTES)
            if not chunk:
                return None
            received += chunk
            stdout = stdout if descriptor is None else descriptor
        line, _, self._unread = bytes(received).partition(b"\n")
        # Control bytes for the last program may have arrived after it ended.
        return Launch(*json.loads(line.lstrip(SIGNS))), stdout

    def _run(self, launch: Launch, stdout: int | None) -> Report:
        # The supervisor's own work, such as draining output, stays on these cores too.
        os.sched_setaffinity(0, launch.cpus or self._all_cpus)
        log = CappedLog(launch.log, launch.log_cap, launch.secrets)
        with ExitStack() as held:
            sandbox = self._sandbox(launch, held)
            tracker, tmpfs = (sandbox.tracker, sandbox.tmpfs) if sandbox else (None, None)
            if launch.stdout:
                stdout = os.open(launch.stdout, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            output, output_end = os.pipe()
            held.callback(os.close, output)
            usage = ResourceUsage(launch, tmpfs)
            disk = DiskUsage(launch, self._temp, tmpfs, tracker.shared_files if tracker else {})
            streams = output_end if stdout is None else stdout, output_end
            program = Program(launch, self._temp, sandbox, *streams)
            for descriptor in set(streams):
                os.close(descriptor)
            monitor = None
            if tracker and program.listener is not None:
                held.callback(os.close, program.listener)
                monitor = SyscallMonitor(program.listener, tracker)

            limits = TimeLimits(launch.time_limit_s, launch.stall_limit_s, program.start)
            limits.tell(HEARD + self._unread, program.start)
            ending = self._watch(program, output, log, usage, disk, monitor, limits)
            wall_s = time.monotonic() - program.start
            if ending == "exit" and tracker and tracker.result_guard.has_stray_writer(program.pid):
                ending = "stray_writer"
            program.kill()
            os.set_blocking(output, False)
            with suppress(BlockingIOError):
                while chunk := os.read(output, _CHUNK_BYTES):
                    log.write(chunk)

            figures = usage.figures(program, wall_s)
            if ending != "cancel" and disk.ran_out_of_disk(failed=program.exit_code != 0):
                ending = "disk"
                if tracker:
                    tracker.remove_made(below="/")
            elif ending != "cancel" and usage.ran_out_of_memory(program):
                ending = "memory"

        assert program.exit_code is not None
        return Report(
            **figures,
            ending=ending,
            exit_code=program.exit_code,
            started_at=program.started_at,
            ended_at=program.started_at + wall_s,
            wall_s=wall_s,
            tail=log.close(),
            shortage=disk.shortage or usage.shortage,
            denials=list(tracker.denials) if tracker else [],
            temp_files=list(tracker.temp_files) if tracker else [],
        )

    def _sandbox(self, launch: Launch, held: ExitStack) -> Isolation | None:
        if not launch.rules:
            return None
        try:
            if not (self._namespaces or namespaces.obstacle()):
                self._namespaces = namespaces.Namespaces(launch.rules["offline"])
            return Isolation(launch, self._temp, self._namespaces, held)
        except OSError as error:
            raise OSError(f"cannot set up the sandbox: {error}") from None

    def _watch(
        self,
        program: Program,
        output: int,
        log: CappedLog,
        usage: ResourceUsage,
        disk: DiskUsage,
        monitor: SyscallMonitor | None,
        limits: TimeLimits,
    ) -> Ending:
        """Return when the program has exited, or has had its time and its grace."""
        poller = select.poll()
        for descriptor in (self._signals, output, self._control.fileno()):
            poller.register(descriptor, select.POLLIN)
        if monitor:
            poller.register(monitor.listener, select.POLLIN)
        ending: Ending = "exit"
        start, kill_at = program.start, math.inf

        while True:
            next_sample = start + min(usage.next_sample_s, disk.next_sample_s)
            wake = min(next_sample, limits.next_due if ending == "exit" else kill_at)
            ready = dict(poller.poll(min(max(wake - time.monotonic(), 0), _LONGEST_POLL_S) * 1000))
            now = time.monotonic()
            if monitor and monitor.listener in ready:
                if ready[monitor.listener] & select.POLLIN:
                    monitor.answer()
                elif ready[monitor.listener] & select.POLLHUP:
                    poller.unregister(monitor.listener)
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
            # Waking costs more than a look at the disk, so one wake serves both.
            if now >= next_sample and disk.sample(now - start):
                return "disk" if ending == "exit" else ending
            if now - start >= usage.next_sample_s and usage.sample(now - start):
                return "memory" if ending == "exit" else ending
            if self._control.fileno() in ready:
                limits.tell(receive(self._control, _CHUNK_BYTES)[0], now)
            if ending == "exit" and (ending := limits.ending(now)) != "exit":
                poller.unregister(self._control)
                kill_at = now + GRACE_S
                for pid in process_tree.descendants():
                    process_tree.send(pid, signal.SIGTERM)
