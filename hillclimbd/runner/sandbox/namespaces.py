"""Giving each step its own mounts, IPC objects and loopback network.

The supervisor enters them itself, and the program inherits them. So setting up takes nothing from
the program's time, and a network that no program has used can serve the next.
"""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from hillclimbd.runner.sandbox import kernel, mounts
from hillclimbd.system import kernel_files

_MOUNT, _IPC, _USER, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _LOOPBACK_UP = 0x8914, struct.pack("16sH22x", b"lo", 1)
_EVERY_ID = b"0 0 4294967295"


@cache
def obstacle() -> str:
    """Return why this process's children can have no namespaces, or "" if they can."""

    def attempt() -> None:
        with Namespaces(offline=True).for_step():
            mounts.probe()

    return kernel.failure_in_fork(attempt)


class Namespaces:
    """Enters the namespaces for good, so this process can then start only sandboxed programs."""

    def __init__(self, offline: bool) -> None:
        self._offline = offline
        self._traffic: bytes | None = None
        try:
            kernel.call("unshare", _MOUNT)
        except PermissionError:
            _enter_user_namespace()
            kernel.call("unshare", _MOUNT)
        mounts.stop_propagating()
        self._plain_mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)

    @contextmanager
    def for_step(self) -> Iterator[None]:
        # Closed connections linger, and would keep the next program from their ports.
        if self._offline and self._traffic != kernel_files.read("/proc/self/net/dev"):
            kernel.call("unshare", _NETWORK)
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, _LOOPBACK_UP)
            self._traffic = kernel_files.read("/proc/self/net/dev")
        kernel.call("unshare", _MOUNT | _IPC)
        try:
            yield
        finally:
            kernel.call("setns", self._plain_mounts, _MOUNT)


def _enter_user_namespace() -> None:
    """The user keeps their ids in it."""
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0:
        _unshare_with_every_id()
    else:
        kernel.call("unshare", _USER)
    if not kernel_files.read("/proc/self/uid_map"):
        kernel_files.write("/proc/self/uid_map", b"%d %d 1" % (uid, uid))
    if not kernel_files.read("/proc/self/gid_map"):
        kernel_files.write("/proc/self/setgroups", b"deny")
        kernel_files.write("/proc/self/gid_map", b"%d %d 1" % (gid, gid))


def _unshare_with_every_id() -> None:
    """Root can read only the files of mapped users. Mapping others takes a process outside."""
    entered, entered_end = os.pipe()
    if (helper := os.fork()) == 0:
        try:
            os.close(entered_end)
            os.read(entered, 1)
            for name in "uid_map", "gid_map":
                kernel_files.write(f"/proc/{os.getppid()}/{name}", _EVERY_ID)
        finally:
            os._exit(0)
    try:
        kernel.call("unshare", _USER)
    finally:
        os.close(entered)
        os.close(entered_end)
        os.waitpid(helper, 0)
