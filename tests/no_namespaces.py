"""Run a command with `unshare` refused, as Docker's default seccomp profile does."""

import ctypes
import errno
import os
import struct
import sys

_UNSHARE = {"x86_64": 272, "aarch64": 97}[os.uname().machine]
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
_PROGRAM = [
    (0x20, 0, 0, 0),  # Load the call's number.
    (0x15, 0, 1, _UNSHARE),
    (0x06, 0, 0, 0x50000 | errno.EPERM),
    (0x06, 0, 0, 0x7FFF0000),  # Allow.
]

code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _PROGRAM))
header = struct.pack("HP", len(_PROGRAM), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 == prctl(_PR_SET_SECCOMP, _MODE_FILTER, header)
os.execvp(sys.argv[1], sys.argv[1:])
