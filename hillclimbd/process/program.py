"""Starting a program in its sandbox, and reaping it with all that it starts."""

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from hillclimbd.process import kernel, landlock, seccomp, tree
from hillclimbd.process.messages import Launch

# When the machine runs out of memory, the kernel is to end a step before anything else.
_OOM_SCORE = b"500"
_MAX_COMPLAINT_BYTES = 1 << 16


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

    def __init__(self, launch: Launch, temp: str, stdout: int, stderr: int) -> None:
        """Return once the program runs."""
        self.exit_code: int | None = None
        self.cpu_s = 0.0
        self.faulted_bytes = self.largest_bytes = 0
        self._cgroup = launch.cgroup
        with ExitStack() as opened:
            try:
                actions = _actions(launch, temp, stdout, stderr, opened)
                # Afterwards, the program may keep this process off their core for a time slice.
                self.started_at, self.start = time.time(), time.monotonic()
                self._pid = _fork_and_run(actions)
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
                    _write(f"{self._cgroup}/cgroup.kill", b"1")
            tree.sweep(reap=self._reap)

    def _reap(self, which: int, options: int = 0) -> bool:
        pid, status, usage = os.wait4(which, options)
        if not pid:
            return False
        if pid == self._pid and self.exit_code is None:
            self.exit_code = os.waitstatus_to_exitcode(status)
        self.cpu_s += usage.ru_utime + usage.ru_stime
        self.faulted_bytes += usage.ru_minflt * resource.getpagesize()
        self.largest_bytes = max(self.largest_bytes, usage.ru_maxrss * 1024)
        return True


def _actions(
    launch: Launch, temp: str, stdout: int, stderr: int, opened: ExitStack
) -> list[Callable[[], object]]:
    """Return what makes a fork the program. All else is done here, where it copies no page."""
    opened.callback(os.close, stdin := os.open(launch.stdin, os.O_RDONLY))
    actions: list[Callable[[], object]] = [
        # In a group of its own, a script's `kill 0` cannot reach the supervisor.
        os.setpgrp,
        *[partial(_write, f"{launch.cgroup}/cgroup.procs", b"0")] * bool(launch.cgroup),
        _volunteer_for_oom_kill,
        partial(kernel.prctl, kernel.PR_SET_PDEATHSIG, signal.SIGKILL),
        *(partial(os.dup2, given, number) for number, given in enumerate((stdin, stdout, stderr))),
        partial(os.chdir, launch.folder),
    ]
    rules = launch.rules
    if rules and os.geteuid() == 0:
        actions.append(kernel.capability_dropper())
    if rules and landlock.abi():
        ruleset = landlock.compile_rules({**rules, "writable": [*rules["writable"], temp]})
        opened.callback(os.close, ruleset)
        actions.append(partial(landlock.restrict, ruleset))
    if (rules or launch.cpus) and seccomp.available():
        offline = bool(rules and rules["offline"])
        actions.append(seccomp.compile_filter(bool(launch.cpus), offline).restrict)
    own = dict.fromkeys(("TMPDIR", "TMP", "TEMP") if launch.own_temp else (), temp)
    own |= {"PWD": launch.folder}
    execute = os.execve if "/" in launch.argv[0] else os.execvpe
    return [*actions, partial(execute, launch.argv[0], launch.argv, launch.environment | own)]


def _fork_and_run(actions: list[Callable[[], object]]) -> int:
    """A successful exec closes the pipe without a word."""
    complaints, complaints_end = os.pipe()
    try:
        try:
            if (child := os.fork()) == 0:
                try:
                    for action in actions:
                        action()
                except (OSError, ValueError) as error:
                    os.write(complaints_end, _cause(error).encode(errors="replace"))
                finally:
                    os._exit(127)
        finally:
            os.close(complaints_end)
        if complaint := os.read(complaints, _MAX_COMPLAINT_BYTES):
            raise OSError(complaint.decode())
    finally:
        os.close(complaints)
    return child


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _volunteer_for_oom_kill() -> None:
    with suppress(OSError):  # The score may be higher already.
        _write("/proc/self/oom_score_adj", _OOM_SCORE)


def _write(path: str, value: bytes) -> None:
    file = os.open(path, os.O_WRONLY)
    try:
        os.write(file, value)
    finally:
        os.close(file)
