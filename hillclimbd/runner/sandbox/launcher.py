"""A small single-threaded process that forks a supervisor for each control socket it is sent.

It keeps its copy of a control socket open until the supervisor and all below it are gone, so the
runner reads the end of that socket as "no process is left", even if the supervisor was killed.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress

from hillclimbd.runner.sandbox import folders, kernel, messages, namespaces, process_tree, seccomp
from hillclimbd.runner.sandbox.supervisor import ENDING_SIGNALS, Supervisor, temp_folder


class _Launcher:
    def __init__(self, runner: socket.socket, temp_root: str) -> None:
        self._runner = runner
        self._temp_root = temp_root
        self._poller = select.poll()
        # By the descriptor that tells of a supervisor's exit: its id and its control socket.
        self._supervisors: dict[int, tuple[int, int]] = {}

    def serve(self) -> None:
        self._poller.register(self._runner, select.POLLIN)
        serving = True
        while serving or self._supervisors:
            for descriptor, _ in self._poller.poll():
                if descriptor in self._supervisors:
                    self._reap(descriptor)
                elif (control := messages.receive(self._runner, 1)[1]) is not None:
                    self._fork(control)
                else:
                    self._poller.unregister(self._runner)
                    serving = False
                    for supervisor, _ in self._supervisors.values():
                        process_tree.send(supervisor, signal.SIGCONT)
        with suppress(OSError):
            folders.remove(self._temp_root)

    def _fork(self, control: int) -> None:
        try:
            pid = os.fork()
        except OSError:  # The runner sees the socket close without a report, and tries again.
            os.close(control)
        else:
            if pid == 0:
                self._become_supervisor(control)
            exited = os.pidfd_open(pid)
            self._supervisors[exited] = pid, control
            self._poller.register(exited, select.POLLIN)

    def _become_supervisor(self, control: int) -> None:
        try:
            kernel.prctl(kernel.PR_SET_NAME, process_tree.STANDBY_NAME)
            self._runner.close()
            for exited, (_, other_control) in self._supervisors.items():
                os.close(exited)
                os.close(other_control)
            Supervisor(socket.socket(fileno=control), self._temp_root).serve()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)

    def _reap(self, exited: int) -> None:
        pid, control = self._supervisors.pop(exited)
        if os.waitpid(pid, 0)[1] != 0:
            supervisors = {other for other, _ in self._supervisors.values()}
            process_tree.sweep(keep=supervisors.__contains__)
            with suppress(OSError):
                folders.remove(temp_folder(self._temp_root, pid))
        self._poller.unregister(exited)
        os.close(exited)
        os.close(control)


def main() -> None:
    runner, lifeline, temp_root = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    # Supervisors share the lifeline, and the programs that they start must not.
    os.set_inheritable(lifeline, False)
    kernel.prctl(kernel.PR_SET_NAME, b"hc-launcher")
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    kernel.wake_when_orphaned()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # The launcher exits only after its runner and all its supervisors have.
    for request in ENDING_SIGNALS:
        signal.signal(request, signal.SIG_IGN)
    # Each takes a fork to find out, and all supervisors inherit the answers.
    namespaces.obstacle()
    seccomp.listener_flags()
    gc.freeze()  # Or a collection in a supervisor would copy the pages that they all share.
    _Launcher(socket.socket(fileno=runner), temp_root).serve()


if __name__ == "__main__":
    main()
