"""The process that holds the lease of a `hillclimb exec`, as the caller.

    caller ──▶ holder ──▶ supervisor ──▶ command

The daemon ends the lease when this process exits, which it does once no process is left below it.
It has a session of its own, so that killing the caller's whole job still leaves it to clean up.
"""

import json
import os
import select
import shlex
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable

from hillclimb_client.protocol import exec_channel
from hillclimb_client.protocol.base_client import BaseClient, result_of
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import HillclimbError, Unavailable
from hillclimb_client.protocol.exec_channel import ExecSpec
from hillclimb_client.protocol.locations import find_daemon
from hillclimbd.runner.sandbox import kernel, process_tree
from hillclimbd.runner.sandbox.exec_supervisor import ExecSupervisor, point_at_devnull, tell

_LABEL_CHARACTERS = 200


class _LeaseClient(BaseClient):
    def lease(self, spec: ExecSpec, label: str, on_wait: Callable[[Json], None]) -> Json:
        """Wait for a lease that lasts until this process exits. After a crash, queue again."""
        self._connect(start=True).close()  # With no daemon at all, fail at once.
        params = {"cpus": spec.cpus, "gpus": spec.gpus, "memory": spec.memory, "label": label}
        if (visible := self._environment.get("CUDA_VISIBLE_DEVICES")) is not None:
            params["visible_gpus"] = visible
        return result_of(self._retrying("exec", lambda: params), on_wait)


def main() -> None:
    kernel.prctl(kernel.PR_SET_NAME, b"hc-exec")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    caller = socket.socket(fileno=int(sys.argv[1]))
    caller.set_inheritable(False)
    with caller.makefile("rb") as lines:
        if not (line := lines.readline()).endswith(b"\n"):
            return
    spec = ExecSpec(*json.loads(line))
    try:
        lease = _wait_for_lease(caller, spec)
    except HillclimbError as refusal:
        # Its own text is about runs, which go on by themselves.
        outcome = " The command was not started." * isinstance(refusal, Unavailable)
        tell(caller, refused=[refusal.code, f"{refusal}{outcome}"])
    else:
        _hold(caller, spec, lease)


def _wait_for_lease(caller: socket.socket, spec: ExecSpec) -> Json:
    def report(place: Json) -> None:
        text = f"waiting for {place['waits_for']}, at place {place['place']} in the queue."
        tell(caller, progress=text)

    def exit_with_caller() -> None:
        poller = select.poll()
        for descriptor in caller.fileno(), answered:
            poller.register(descriptor, select.POLLIN)
        if caller.fileno() in dict(poller.poll()):
            os._exit(0)

    answered, answered_end = os.pipe()
    watcher = threading.Thread(target=exit_with_caller)
    watcher.start()
    words = shlex.join([os.path.basename(spec.argv[0]), *spec.argv[1:]])
    label = os.fsencode(words[:_LABEL_CHARACTERS]).decode(errors="replace")
    try:
        return _LeaseClient(spec.environment, spec.autostart).lease(spec, label, report)
    finally:
        os.close(answered_end)
        watcher.join()
        os.close(answered)


def _hold(caller: socket.socket, spec: ExecSpec, lease: Json) -> None:
    # With this, no command below starts a daemon, which would keep the lease for as long as it ran.
    spec.environment["HILLCLIMB_SOCKET"] = os.path.abspath(find_daemon(spec.environment)[0])
    # Only now, or a daemon that was started for the request would have become our child.
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    inherited = exec_channel.inheritable_descriptors()
    ours, theirs = socket.socketpair()
    signal.pthread_sigmask(signal.SIG_BLOCK, exec_channel.FORWARDED_SIGNALS)
    if (supervisor := os.fork()) == 0:
        try:
            ours.close()
            ExecSupervisor(caller, theirs, spec, lease).run(inherited)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    theirs.close()
    os.setsid()
    point_at_devnull(inherited)
    exec_channel.forward_signals(ours)
    tell(caller, granted=True)
    os.waitpid(supervisor, 0)
    process_tree.sweep()
    os._exit(0)  # Python's own clean-up would only keep the cores for longer.


if __name__ == "__main__":
    main()
