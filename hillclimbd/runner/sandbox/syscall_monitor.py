"""Receiving a program's writes and connections from seccomp, before the kernel acts on them.

Landlock and read-only mounts refuse without telling anyone else, so this is the only way to learn
of an error that the program swallows. It is no guard: the kernel still decides.
"""

import errno
import fcntl
import os
import re
import socket
import struct
from contextlib import suppress

from hillclimbd.runner.sandbox import seccomp
from hillclimbd.runner.sandbox.access_tracker import AccessTracker
from hillclimbd.system import kernel_files

# See seccomp_unotify(2).
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = _WAKE_ON_THIS_CPU = 1
_AT_FDCWD = 0xFFFFFF9C
_MAX_PATH_BYTES, _MAX_ADDRESS_BYTES = 4096, 128
# These would lead to the supervisor's own descriptors.
_OWN_PROCESS = re.compile(r"^/proc/(thread-)?self(?=/)|^/dev(?=/fd/)")

_NAMES = {number: name for name, number in seccomp.CALLS.items()}
# Which argument is the path that a call writes. Where its name has "at", the folder comes before.
_TARGETS = {
    "open": 0,
    "creat": 0,
    "mkdir": 0,
    "link": 1,
    "symlink": 1,
    "rename": 1,
    "openat": 1,
    "mkdirat": 1,
    "linkat": 3,
    "symlinkat": 2,
    "renameat": 3,
    "renameat2": 3,
}


class SyscallMonitor:
    def __init__(self, listener: int, tracker: AccessTracker) -> None:
        self.listener = listener
        self._tracker = tracker
        with suppress(OSError):  # From Linux 6.6.
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)

    def answer(self) -> None:
        """Take one call. Its thread waits meanwhile, unless a signal takes it away."""
        try:
            received = fcntl.ioctl(self.listener, _RECEIVE, bytes(_NOTIFICATION.size))
        except OSError:
            return
        call, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        try:
            error = self._examine(_NAMES[number], thread, arguments)
        except (OSError, ValueError, OverflowError):  # Its arguments are bad, or cannot be read.
            error = None
        response = (0, _CONTINUE) if error is None else (-error, 0)
        with suppress(OSError):
            fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(call, 0, *response))

    def _examine(self, name: str, thread: int, arguments: list[int]) -> int | None:
        """Return the call's error number, 0 if it is done, or None to leave it to the kernel."""
        tracker = self._tracker
        if name == "socket":
            # Libraries try an IPv6 socket as they load, and Java tries both kinds.
            if arguments[0] == socket.AF_INET:
                is_java = b"/libjvm.so" in kernel_files.read(f"/proc/{thread}/maps")
                tracker.deny("probe" if is_java else "network", "")
            return errno.EACCES
        if name in ("bind", "connect"):
            address = _address(thread, arguments[1], arguments[2] & 0xFFFFFFFF)
            if address:
                (tracker.bind if name == "bind" else tracker.connect)(*address)
            return None

        index = _TARGETS[name]
        relative = name.endswith(("at", "at2")) and name != "creat"
        target = _path(thread, arguments, index, relative)
        has_flags = name in ("renameat2", "linkat") and arguments[4] & 0xFFFFFFFF
        if name.startswith(("rename", "link")):
            source = _path(thread, arguments, index // 2, relative)
            if has_flags:
                tracker.result_guard.note_write(thread, target)
                return tracker.make(target)
            return tracker.move(thread, source, target, as_link=name.startswith("link"))
        if name in seccomp.OPEN_FLAGS:
            return tracker.open(thread, target, arguments[seccomp.OPEN_FLAGS[name]])
        if name == "creat":
            return tracker.open(thread, target, os.O_WRONLY | os.O_CREAT)
        return tracker.make(target)


def _path(thread: int, arguments: list[int], index: int, relative: bool) -> str:
    path = os.fsdecode(_read(thread, arguments[index], _MAX_PATH_BYTES).partition(b"\0")[0])
    folder = arguments[index - 1] & 0xFFFFFFFF if relative else _AT_FDCWD
    if path.startswith("/"):
        return _OWN_PROCESS.sub(f"/proc/{thread}", path)
    link = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
    return f"{os.readlink(f'/proc/{thread}/{link}')}/{path}"


def _address(thread: int, pointer: int, length: int) -> tuple[str, int] | None:
    """Return a host and a port, or a local socket's name and -1."""
    raw = _read(thread, pointer, min(length, _MAX_ADDRESS_BYTES))
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX and raw[2:3] == b"\0":
        return "@" + os.fsdecode(raw[3:].rstrip(b"\0")), -1
    if family == socket.AF_UNIX:
        name = os.fsdecode(raw[2:].partition(b"\0")[0])
        return os.path.join(os.readlink(f"/proc/{thread}/cwd"), name), -1
    if family in (socket.AF_INET, socket.AF_INET6):
        return socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24]), port
    return None


def _read(thread: int, address: int, length: int) -> bytes:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, length, address)
    finally:
        os.close(memory)
