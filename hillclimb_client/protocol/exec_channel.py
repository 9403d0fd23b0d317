"""The channel between the caller of `exec` and the process that holds its lease.

It carries an `ExecSpec` as a JSON line, `START` once the lease is granted, and a byte for each
signal to pass on. Back come JSON lines with one key each. Closing it kills the command.
"""

import os
import signal
import socket
import threading
from contextlib import suppress
from typing import NamedTuple

START = b"\0"
FORWARDED_SIGNALS = (
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
)


class ExecSpec(NamedTuple):
    program: str
    argv: list[str]
    folder: str | None
    environment: dict[str, str]
    cpus: int = 1
    gpus: int = 0
    memory: str | int | None = None
    autostart: bool = True


def inheritable_descriptors() -> list[int]:
    """Return those that a shell would pass to a command, such as the pipe behind `<(...)`."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # That of the listing is closed by now.
            found += [descriptor] * os.get_inheritable(descriptor)
    return found


def forward_signals(channel: socket.socket) -> None:
    """From now on, send the number of each signal that is meant for the command."""

    def forward() -> None:
        with suppress(OSError):  # The command has ended.
            while True:
                channel.send(bytes([signal.sigwait(FORWARDED_SIGNALS)]))

    # A handler would miss a signal that came just as the main thread began a blocking call.
    signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED_SIGNALS)
    threading.Thread(target=forward, daemon=True).start()
