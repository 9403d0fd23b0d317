"""Seeing other users' personal daemons, whose verifiers ours cannot keep off its cores."""

import os
import re
import socket
from pathlib import Path

from hillclimbd.host.accounts import user_name


def beacon() -> socket.socket:
    """Return a socket whose name, listed for all to see, announces this daemon."""
    announcement = socket.socket(socket.AF_UNIX)
    announcement.bind(f"\0hillclimbd/{os.getuid()}/{os.getpid()}/{os.urandom(4).hex()}")
    return announcement


def neighbour_warnings() -> list[str]:
    try:
        sockets = Path("/proc/net/unix").read_bytes()
    except OSError:
        return []
    uids = {int(uid) for uid in re.findall(rb" @hillclimbd/(\d{1,9})/", sockets)} - {os.getuid()}
    return [
        f"Another hillclimbd runs for {user_name(uid)}. Separate daemons may lease the same cores,"
        " which lowers scores; share the system service, or give each its own cores.allowed."
        for uid in sorted(uids)
    ]
