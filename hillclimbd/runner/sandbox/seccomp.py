"""A system call filter that holds the CPU mask, limits sockets, and passes calls to a monitor."""

import ctypes
import errno
import os
import socket
import struct
from functools import cache
from typing import Literal, NamedTuple

from hillclimbd.runner.sandbox import kernel

# Each call's number on x86-64 and on Arm, which lacks the older forms.
_NUMBERS = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56),
    "mkdir": (83, None), "mkdirat": (258, 34), "link": (86, None), "linkat": (265, 37),
    "symlink": (88, None), "symlinkat": (266, 36),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "socket": (41, 198), "bind": (49, 200), "connect": (42, 203),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "sched_setaffinity": (203, 122), "seccomp": (317, 277), "io_uring_setup": (425, 425),
}  # fmt: skip
# Machine: its audit number, and its column above.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_AUDIT_NUMBER, _COLUMN = _MACHINES.get(os.uname().machine, (0, 0))
CALLS = {name: number for name, row in _NUMBERS.items() if (number := row[_COLUMN])}

# Which argument holds the flags. The monitor sees these calls only when they would write.
OPEN_FLAGS = {"open": 1, "openat": 2}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# A user's keyrings hold logins, and outlive a step.
_KEYRINGS = ("add_key", "request_key", "keyctl")
_UNMONITORED = ("socket", "sched_setaffinity", "seccomp", "io_uring_setup", *_KEYRINGS)

_X32_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _ONLY_FATAL_SIGNALS_INTERRUPT = 1, 1 << 3, 1 << 5
_PR_GET_SECCOMP = 21

# An operation, how many instructions to skip when it holds and when not, and its operand.
_Instruction = tuple[int, int, int, int]
# `loopback` is for a program in a network namespace of its own.
Network = Literal["any", "loopback", "none"]


class Filter(NamedTuple):
    code: ctypes.Array[ctypes.c_char]
    # It points into `code`.
    header: bytes

    def restrict(self, flags: int = 0) -> int:
        """Confine this process for good. With `listener_flags`, return the monitor's descriptor."""
        return kernel.syscall(CALLS["seccomp"], _SET_FILTER, flags, self.header)


@cache
def available() -> bool:
    try:
        kernel.prctl(_PR_GET_SECCOMP, 0)
    except OSError:
        return False
    return bool(_AUDIT_NUMBER)


@cache
def listener_flags() -> int:
    """Return 0 if there can be no monitor, as when a container's manager already has one."""
    for flags in (_NEW_LISTENER | _ONLY_FATAL_SIGNALS_INTERRUPT, _NEW_LISTENER) * available():

        def attempt(flags: int = flags) -> None:
            kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
            compile_filter(pinned=False).restrict(flags)

        if not kernel.failure_in_fork(attempt):
            return flags
    return 0


@cache
def compile_filter(pinned: bool, network: Network | None = None, monitored: bool = False) -> Filter:
    """`network` is None for a program without a sandbox."""
    program: list[_Instruction] = [
        # Other calling conventions number the calls differently, and would slip through.
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, _AUDIT_NUMBER),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        # A ring can open sockets and place its own threads. Its users fall back when it is absent.
        *_answer(CALLS["io_uring_setup"], _FAIL | errno.ENOSYS),
    ]
    if pinned:
        # Succeed and do nothing: libgomp dies of an error here.
        program += _answer(CALLS["sched_setaffinity"], _FAIL | 0)
    for name in _KEYRINGS if network else ():
        program += _answer(CALLS[name], _FAIL | errno.ENOSYS)
    for name, number in CALLS.items() if monitored else ():
        if name in OPEN_FLAGS:
            if_writing = [(_IF_ANY_BIT, 0, 1, _WRITING), (_RETURN, 0, 0, _NOTIFY)]
            program += _by_argument(number, OPEN_FLAGS[name], if_writing, _ALLOW)
        elif name not in _UNMONITORED:
            program += _answer(number, _NOTIFY)
    if network in ("loopback", "none"):
        families = [socket.AF_UNIX, socket.AF_NETLINK]
        families += [socket.AF_INET, socket.AF_INET6] if network == "loopback" else []
        allowed = [each for family in families for each in _answer(family, _ALLOW)]
        refusal = _NOTIFY if monitored else _FAIL | errno.EACCES
        program += _by_argument(CALLS["socket"], 0, allowed, refusal)
    program.append((_RETURN, 0, 0, _ALLOW))

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    return Filter(code, struct.pack("HP", len(program), ctypes.addressof(code)))


def _answer(value: int, action: int) -> list[_Instruction]:
    return [(_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, action)]


def _by_argument(
    call: int, index: int, tests: list[_Instruction], other: int
) -> list[_Instruction]:
    body = [(_LOAD, 0, 0, _FIRST_ARGUMENT + 8 * index), *tests, (_RETURN, 0, 0, other)]
    return [(_IF_EQUAL, 0, len(body), call), *body]
