"""A system call filter that holds the CPU mask and shuts off the network."""

import ctypes
import errno
import os
import socket
import struct
from functools import cache
from typing import NamedTuple

from hillclimbd.process.kernel import PR_SET_SECCOMP, prctl

# Machine: its audit number, and its numbers for sched_setaffinity and socket.
_MACHINES = {"x86_64": (0xC000003E, 203, 41), "aarch64": (0xC00000B7, 122, 198)}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_MODE_FILTER = 2
_PR_GET_SECCOMP = 21

# An operation, how many instructions to skip when it holds and when not, and its operand.
_Instruction = tuple[int, int, int, int]


class Filter(NamedTuple):
    code: ctypes.Array[ctypes.c_char]
    # It points into `code`.
    header: bytes

    def restrict(self) -> None:
        """Confine this process for good."""
        prctl(PR_SET_SECCOMP, _MODE_FILTER, self.header)


@cache
def available() -> bool:
    try:
        prctl(_PR_GET_SECCOMP, 0)
    except OSError:
        return False
    return os.uname().machine in _MACHINES


@cache
def compile_filter(pinned: bool, offline: bool) -> Filter:
    architecture, set_affinity, open_socket = _MACHINES[os.uname().machine]
    program: list[_Instruction] = [
        # Other calling conventions number the calls differently, and would slip through.
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        # A ring can open sockets and place its own threads. Its users fall back when it is absent.
        *_answer(_IO_URING_SETUP, _FAIL | errno.ENOSYS),
    ]
    if pinned:
        # Succeed and do nothing: libgomp dies of an error here.
        program += _answer(set_affinity, _FAIL | 0)
    if offline:
        program += [
            (_IF_EQUAL, 1, 0, open_socket),
            (_RETURN, 0, 0, _ALLOW),
            (_LOAD, 0, 0, _FIRST_ARGUMENT),
            *_answer(socket.AF_UNIX, _ALLOW),
            *_answer(socket.AF_NETLINK, _ALLOW),
            (_RETURN, 0, 0, _FAIL | errno.EACCES),
        ]
    program.append((_RETURN, 0, 0, _ALLOW))

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    return Filter(code, struct.pack("HP", len(program), ctypes.addressof(code)))


def _answer(value: int, action: int) -> list[_Instruction]:
    return [(_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, action)]
