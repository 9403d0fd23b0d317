"""Runs a command in a network namespace of its own, where only loopback exists."""

import fcntl
import os
import socket
import struct
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
INSIDE = "--inside"

if sys.argv[1] != INSIDE:
    # Anyone but root needs a user namespace to be allowed a network namespace.
    rights = [] if os.geteuid() == 0 else ["--map-root-user"]
    again = [sys.executable, __file__, INSIDE, *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "--net", *rights, *again])

with socket.socket() as handle:
    fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[2], sys.argv[2:])
