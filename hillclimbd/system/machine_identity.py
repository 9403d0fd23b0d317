"""Which machine this is, and of what kind."""

import os
import socket
from contextlib import suppress
from functools import cache


@cache
def cpu_model() -> str:
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as facts:
        for line in facts:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.uname().machine


@cache
def machine_id() -> str:
    """Containers on one machine have names of their own, and share this as they do its cores."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read().strip()
    return socket.gethostname()
