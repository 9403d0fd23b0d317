"""Starting a program in its sandbox, and reaping it with all that it starts."""

import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from hillclimbd.runner.sandbox import kernel, process_tree, seccomp
from hillclimbd.runner.sandbox.isolation import Isolation
from hillclimbd.runner.sandbox.messages import Launch
from hillclimbd.system import kernel_files

# When the machine runs out of memory, the kernel is to end a step before anything else.
_OOM_SCORE = b"500"
_MAX_ERROR_BYTES = 1 << 16

_Action = Callable[[], object]


def prepare_to_start_programs() -> None:
    """Give this process what all its programs are to inherit."""
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Python ignores these. Unlike that, a handler does not outlast an exec.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, lambda *_: None)


class Program:
    """A process tree. The figures count those of its processes that have been reaped."""

    def __init__(
        self, launch: Launch, temp: str, sandbox: Isolation | None, stdout: int, stderr: int
    ) -> None:
        """Return once the program runs."""
        self.exit_code: int | None = None
        self.cpu_s = 0.0
        self.faulted_bytes = self.largest_bytes = 0
        self._cgroup = launch.cgroup
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            try:
                # A named pipe whose writer has gone must not block this.
                with open(os.open(launch.stdin, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as stdin:
                    os.set_blocking(stdin.fileno(), True)
                    actions = _actions(launch, (stdin.fileno(), stdout, stderr))
                    actions += _confinement(launch, sandbox, theirs)
                    actions.append(_execution(launch, temp, sandbox))
                    # Afterwards, the program may keep this process off their core for a time slice.
                    self.started_at, self.start = time.time(), time.monotonic()
                    self.pid = _fork_and_run(actions, theirs)
                # From the filter, for a monitor.
                self.listener = _await_exec(ours)
            except (OSError, ValueError) as error:
                raise OSError(f"cannot start {launch.argv[0]}: {_cause(error)}") from None

    def reap_ended(self) -> bool:
        """Orphans would otherwise pile up as zombies. Return whether any process is left."""
        try:
            while self._reap(-1, os.WNOHANG):
                pass
        except ChildProcessError:
            return False
        return True

    def kill(self) -> None:
        """Return when none of its processes is left."""
        if self.reap_ended():
            if self._cgroup:
                with suppress(OSError):  # Before Linux 5.14, the sweep has to do.
                    kernel_files.write(f"{self._cgroup}/cgroup.kill", b"1")
            process_tree.sweep(reap=self._reap)

    def _reap(self, which: int, options: int = 0) -> bool:
        pid, status, usage = os.wait4(which, options)
        if not pid:
            return False
        if pid == self.pid and self.exit_code is None:
            self.exit_code = os.waitstatus_to_exitcode(status)
        self.cpu_s += usage.ru_utime + usage.ru_stime
        self.faulted_bytes += usage.ru_minflt * resource.getpagesize()
        self.largest_bytes = max(self.largest_bytes, usage.ru_maxrss * 1024)
        return True


def _actions(launch: Launch, streams: tuple[int, int, int]) -> list[_Action]:
    """Return what a fork does first. All else is done beforehand, where it copies no page."""
    return [
        # In a group of its own, a script's `kill 0` cannot reach the supervisor.
        os.setpgrp,
        *[partial(kernel_files.write, f"{launch.cgroup}/cgroup.procs", b"0")] * bool(launch.cgroup),
        _raise_oom_score,
        partial(kernel.prctl, kernel.PR_SET_PDEATHSIG, signal.SIGKILL),
        *(partial(os.dup2, given, number) for number, given in enumerate(streams)),
        partial(os.chdir, launch.folder),
    ]


def _confinement(launch: Launch, sandbox: Isolation | None, link: socket.socket) -> list[_Action]:
    if sandbox:
        return sandbox.actions(link)
    is_held = launch.cpus and seccomp.available()
    return [seccomp.compile_filter(pinned=True).restrict] if is_held else []


def _execution(launch: Launch, temp: str, sandbox: Isolation | None) -> _Action:
    own = dict.fromkeys(("TMPDIR", "TMP", "TEMP") if launch.own_temp else (), temp)
    own |= {"PWD": launch.folder, **(sandbox.variables if sandbox else {})}
    execute = os.execve if "/" in launch.argv[0] else os.execvpe
    return partial(execute, launch.argv[0], launch.argv, launch.environment | own)


def _fork_and_run(actions: list[_Action], link: socket.socket) -> int:
    if (child := os.fork()) == 0:
        try:
            for action in actions:
                action()
        except (OSError, ValueError) as error:
            link.send(_cause(error).encode(errors="replace"))
        finally:
            os._exit(127)
    link.close()
    return child


def _await_exec(link: socket.socket) -> int | None:
    """A successful exec closes the link without a message. Return any descriptor that came."""
    said, descriptors, _, _ = socket.recv_fds(link, _MAX_ERROR_BYTES, 1)
    if error := link.recv(_MAX_ERROR_BYTES) if descriptors else said:
        raise OSError(error.decode())
    return descriptors[0] if descriptors else None


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _raise_oom_score() -> None:
    with suppress(OSError):  # The score may be higher already.
        kernel_files.write("/proc/self/oom_score_adj", _OOM_SCORE)
