"""What a runner and a supervisor tell each other, as one line of JSON each way for each program."""

import os
import socket
from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict


class Replacement(TypedDict):
    """A folder that a step sees in place of another. It takes namespaces."""

    folder: str
    in_place_of: str
    # Paths of the replaced folder that stay, read-only.
    kept: list[str]


class Rules(TypedDict):
    hidden: list[str]
    # Large folders around hidden files, of which the step has a copy. Landlock alone hides these
    # too, since it would need a rule for each of their other entries.
    crowded: NotRequired[list[str]]
    # Names can be seen below these, also where the contents are hidden.
    listable: list[str]
    readable: list[str]
    writable: list[str]
    # Writes here are refused, also within a folder that throws them away.
    protected: list[str]
    # Symbolic links that stay visible within what is hidden. They open nothing.
    links: list[str]
    # Local sockets that it may connect to.
    sockets: list[str]
    offline: bool
    replacement: NotRequired[Replacement]


class Launch(NamedTuple):
    argv: list[str]
    folder: str
    environment: dict[str, str]
    cpus: list[int] | None
    cgroup: str | None
    time_limit_s: float
    log: str
    log_cap: int = 1 << 16
    secrets: Sequence[str] = ()
    stdin: str = os.devnull
    # A new file that takes standard output, so that the log has only standard error.
    stdout: str | None = None
    # None runs the program without a sandbox.
    rules: Rules | None = None
    stall_limit_s: float | None = None
    # Sample it often enough for its figures. A `limited` program is sampled anyway, less often.
    measured: bool = False
    memory_bytes: int | None = None
    # The CPUs on which the time that other processes take is to be measured.
    watched: Sequence[int] = ()
    # TMPDIR names a folder that goes when the program ends.
    own_temp: bool = True
    # It is ended before it takes the machine's memory or disk.
    limited: bool = False
    # Its `memory_bytes` are set aside for it, so it is not ended when memory runs short.
    memory_reserved: bool = False
    disk_bytes: int | None = None
    # A file that no process may write which the program has not waited for.
    result: str | None = None
    # Files in private folders that it is not to find there.
    absent: Sequence[str] = ()
    # The syscall monitor sees its writes and connections.
    monitored: bool = True

    @property
    def kind(self) -> Literal["unconfined", "online", "offline"]:
        return "unconfined" if not self.rules else "offline" if self.rules["offline"] else "online"


Ending = Literal["exit", "timeout", "stall", "memory", "disk", "stray_writer", "cancel"]
# What was tried, and with which path, address or port. `discarded` is a write that was thrown away,
# and `probe` a network socket that the program may not have needed.
DenialKind = Literal["write", "discarded", "network", "probe", "loopback", "socket"]
Denial = tuple[DenialKind, str]


class Shortage(TypedDict):
    """Why a program was ended for its memory or its disk."""

    held_bytes: int
    # None if it passed a limit of its own.
    left_bytes: int | None
    # False if others had taken most.
    blamed: bool


class Figures(TypedDict):
    cpu_s: float
    cpu_demand: float
    outside_cpu_s: float
    peak_memory_bytes: int


class Report(Figures):
    ending: Ending
    # Negative for a signal.
    exit_code: int
    started_at: float
    ended_at: float
    wall_s: float
    tail: str
    shortage: Shortage | None
    denials: list[Denial]
    # What it wrote in its private /tmp and the like.
    temp_files: list[str]


# Single bytes that the runner may send while the program runs. The first two stop and restart the
# clock behind its limits; the third says that it has printed something elsewhere than to the log.
HOLD, RELEASE, HEARD = b"+", b"-", b"."
SIGNS = HOLD + RELEASE + HEARD


def receive(sender: socket.socket, most_bytes: int) -> tuple[bytes, int | None]:
    """Return the next bytes, or none if the sender has gone, and any descriptor sent with them."""
    try:
        data, descriptors, _, _ = socket.recv_fds(sender, most_bytes, 1)
    except ConnectionError:
        return b"", None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return data, descriptors[0] if descriptors else None
