"""Starts a personal daemon on demand. A lock keeps concurrent commands from starting two."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

from hillclimb_client.protocol.connection import Connection, Dropped, NoDaemon
from hillclimb_client.protocol.errors import Unavailable, error_from
from hillclimb_client.protocol.locations import Home

_IDLE_EXIT_S = 600
_MAX_LOG_BYTES = 1 << 24

# Runs bring their own environment, so the daemon gets no credentials and only what it needs.
_PASSED = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "LD_LIBRARY_PATH")
_PASSED_PREFIXES = ("XDG_", "PYTHON", "MANAGERPID")


def connect_or_start(home: Home, environment: Mapping[str, str]) -> Connection:
    try:
        os.makedirs(home.state, 0o700, exist_ok=True)
        with open(os.path.join(home.state, "start.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(NoDaemon, Dropped):
                return Connection(home.socket)
            _start(home, environment)
            return Connection(home.socket)
    except OSError as error:
        raise Unavailable(
            f"Cannot start a daemon in {home.state}: {error.strerror}. Set HILLCLIMB_HOME to a"
            " folder that you can write to."
        ) from None


def _start(home: Home, environment: Mapping[str, str]) -> None:
    passed = {
        name: value
        for name, value in environment.items()
        if name in _PASSED or name.startswith(_PASSED_PREFIXES)
    }
    if environment.get("HILLCLIMB_HOME"):
        passed["HILLCLIMB_HOME"] = home.state
    with suppress(OSError):
        if os.path.getsize(home.log) > _MAX_LOG_BYTES:
            os.replace(home.log, home.log + ".old")

    answer, answer_end = os.pipe()
    daemon = [sys.executable, "-P", "-m", "hillclimbd", f"--idle-exit={_IDLE_EXIT_S}"]
    with open(answer) as said:
        with open(answer_end, "w"), open(home.log, "a") as log:
            # The shell exits at once, so the daemon is nobody's child and has no terminal.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *daemon, f"--ready-fd={answer_end}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=passed,
                pass_fds=[answer_end],
                start_new_session=True,
                check=True,
            )
        message = said.read()
    if message != "ready":
        code, _, cause = message.partition(": ")
        unexplained = Unavailable(f"The daemon did not start. {home.log} says why.")
        raise error_from(code, cause) if cause else unexplained
