"""The machine's id and CPU model."""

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
    """The boot id. Unlike the host name, it is the same in all containers on one machine."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read().strip()
    return socket.gethostname()
