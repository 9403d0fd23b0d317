"""Running the command of a `hillclimb exec`: pinned, within its memory, and with its signals.

The supervisor and the command stay in the caller's process group, so the terminal and the shell's
job control treat them as part of the caller's job.
"""

import errno
import json
import math
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.exec_channel import FORWARDED_SIGNALS, START, ExecSpec
from hillclimb_client.protocol.wording import size
from hillclimbd.runner.sandbox import kernel, process_tree, seccomp
from hillclimbd.runner.sandbox.lease_variables import lease_variables
from hillclimbd.runner.sandbox.messages import Launch, receive
from hillclimbd.runner.sandbox.resource_usage import ResourceUsage
from hillclimbd.system import kernel_files

_STOP_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_CHUNK_BYTES = 256
# Children often end just after their parent, as on Ctrl-C. The caller waits this long for them.
_LINGER_S = 0.5


def tell(caller: socket.socket, **message: object) -> None:
    with suppress(OSError):  # The caller has gone.
        caller.sendall(json.dumps(message).encode() + b"\n")


def point_at_devnull(descriptors: Iterable[int]) -> None:
    """A pipe must end when the command closes it, and not when our processes exit."""
    with open(os.devnull, "r+b", buffering=0) as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor)


class ExecSupervisor:
    def __init__(
        self, caller: socket.socket, holder: socket.socket, spec: ExecSpec, lease: Json
    ) -> None:
        """`FORWARDED_SIGNALS` must be blocked. They stay so, and tell what the whole group got."""
        kernel.prctl(kernel.PR_SET_NAME, b"hc-exec-watch")
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        kernel.wake_when_orphaned()
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        self._caller, self._holder = caller, holder
        self._launch = Launch(
            argv=spec.argv,
            folder=spec.folder or ".",
            environment=spec.environment
            | lease_variables(spec.environment, len(lease["cores"]), lease["gpus"]),
            cpus=lease["cores"] if lease["pin"] else None,
            cgroup=None,
            time_limit_s=math.inf,
            log=os.devnull,
            measured=bool(lease["memory_bytes"]),
            memory_bytes=lease["memory_bytes"],
        )
        self._program = spec.program
        self._exit_code: int | None = None
        self._answer_at = math.inf
        self._children_changed, wakeup = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poller = select.poll()
        for descriptor in self._children_changed, caller.fileno(), holder.fileno():
            self._poller.register(descriptor, select.POLLIN)

    def run(self, inherited: list[int]) -> None:
        """Return when no process of the command is left."""
        if (first := receive(self._caller, 1)[0]) != START:
            if first:  # A signal came before the start.
                tell(self._caller, ended=[-first[0], False])
            return
        if not self._pin():
            advice = "Run it from a shell that may use them, or leave them out of cores.allowed."
            cause = f"This process is barred from the leased CPUs {self._launch.cpus}. {advice}"
            tell(self._caller, refused=["FAILED_PRECONDITION", cause])
            return
        try:
            self._command = self._start()
        except OSError as error:
            tell(self._caller, cannot_start=[error.errno, error.strerror])
            return
        point_at_devnull(inherited)
        self._watch()
        process_tree.sweep()
        if self._exit_code is not None:
            tell(self._caller, ended=[self._exit_code, False])

    def _pin(self) -> bool:
        if not (cpus := self._launch.cpus):
            return True
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)
        if seccomp.available():
            kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
            seccomp.compile_filter(pinned=True).restrict()
        # The caller's cpuset may clip the mask.
        return os.sched_getaffinity(0) == set(cpus)

    def _start(self) -> subprocess.Popen[Any]:
        early = signal.sigpending() & set(FORWARDED_SIGNALS)

        def prepare() -> None:
            kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
            for number in early:  # The group got these before the command was in it.
                signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

        program, argv = self._program, self._launch.argv
        folder, environment = self._launch.folder, self._launch.environment
        start = partial(
            subprocess.Popen, cwd=folder, env=environment, close_fds=False, preexec_fn=prepare
        )
        try:
            return start(argv, executable=program)
        except OSError as error:
            if error.errno != errno.ENOEXEC or b"\0" in kernel_files.read(program)[:_CHUNK_BYTES]:
                raise
        # Shells take a text file without `#!` for a script of theirs.
        return start(["sh", program, *argv[1:]], executable="/bin/sh")

    def _watch(self) -> None:
        """Return when no process is left, or when those that are left are to be killed."""
        usage, start = ResourceUsage(self._launch), time.monotonic()
        while self._reap():
            now = time.monotonic()
            if now >= self._answer_at:
                self._detach_from_caller()
            if now - start >= usage.next_sample_s and usage.sample(now - start):
                cap = size(self._launch.memory_bytes or 0)
                cause = f"the command took more than its {cap} and was killed. Raise --memory."
                tell(self._caller, progress=cause)
                self._exit_code = -signal.SIGKILL
                return
            pause_s = max(min(start + usage.next_sample_s, self._answer_at) - time.monotonic(), 0)
            ready = dict(self._poller.poll(None if pause_s == math.inf else pause_s * 1000))
            if self._children_changed in ready:
                os.read(self._children_changed, _CHUNK_BYTES)
            for sender in self._caller, self._holder:
                if sender.fileno() in ready:
                    if not (numbers := receive(sender, _CHUNK_BYTES)[0]):
                        return
                    for number in map(signal.Signals, numbers):
                        self._forward(number, by_caller=sender is self._caller)

    def _reap(self) -> bool:
        """Return whether any process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command.pid and self._exit_code is None:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
                    self._answer_at = time.monotonic() + _LINGER_S
        except ChildProcessError:
            return False
        return True

    def _detach_from_caller(self) -> None:
        """As in a shell, the caller does not wait for what the command left in the background."""
        os.setsid()
        text = (
            "the command has left processes running, which keep the lease until they end."
            f" `kill {os.getppid()}` sends them SIGTERM."
        )
        tell(self._caller, progress=text)
        tell(self._caller, ended=[self._exit_code, True])
        self._poller.unregister(self._caller)
        self._caller.close()
        self._answer_at = math.inf

    def _forward(self, number: signal.Signals, by_caller: bool) -> None:
        # What went to the caller's whole group, as Ctrl-C does, is pending here too: the kernel
        # signals a group's newer members first. Only a process outside the group still lacks it.
        group_got_it = by_caller and signal.sigtimedwait([number], 0)
        is_running = self._exit_code is None
        for pid in [self._command.pid] if is_running else list(process_tree.descendants()):
            with suppress(ProcessLookupError):
                if not (group_got_it and os.getpgid(pid) == os.getpgrp()):
                    process_tree.send(pid, number)
