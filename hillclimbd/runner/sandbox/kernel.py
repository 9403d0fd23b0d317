"""The Linux calls that the standard library lacks."""

import ctypes
import os
import signal
import struct
from collections.abc import Callable
from functools import cache, partial

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
AT_FDCWD = -100

_RENAME_EXCHANGE = 2
_CAPABILITY_VERSION_3 = 0x20080522
# CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER.
_FILE_CAPABILITIES = 0b1011

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    # Variadic C functions need every integer at full width.
    widened = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return call("syscall", number, *arguments)


def bare_syscall(*kinds: type[int | bytes]) -> Callable[..., int]:
    """Return a `syscall` for arguments of these kinds that costs less, and returns -1 to fail."""
    arguments = (ctypes.c_long if kind is int else ctypes.c_char_p for kind in (int, *kinds))
    return ctypes.CFUNCTYPE(ctypes.c_long, *arguments)(("syscall", _libc))


def prctl(option: int, first: int | bytes, second: int | bytes = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def failure_in_fork(action: Callable[[], object]) -> str:
    """Try what cannot be undone. Return why it failed, or "" if it did not."""
    said, said_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        except OSError as error:
            os.write(said_end, str(error.strerror).encode())
        finally:
            os._exit(1)
    os.close(said_end)
    with open(said) as complaint:
        cause = complaint.read()
    return (cause or "the attempt was killed") if os.waitpid(child, 0)[1] else ""


def wake_when_orphaned() -> None:
    """A process that someone has stopped would not see its parent go, and would keep its cores."""
    prctl(PR_SET_PDEATHSIG, signal.SIGCONT)


@cache
def capability_dropper() -> Callable[[], object]:
    """Return what leaves root only its rights over files. With more it could read others' keys."""
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()
    call("capget", header, ctypes.addressof(sets))
    effective, permitted = (held & _FILE_CAPABILITIES for held in sets[:2])
    return partial(call, "capset", header, struct.pack("6I", effective, permitted, 0, 0, 0, 0))


def exchange(one: str, other: str) -> bool:
    """Swap two paths atomically. Return False where the file system or the C library cannot."""
    first, second = os.fsencode(one), os.fsencode(other)
    try:
        call("renameat2", AT_FDCWD, first, AT_FDCWD, second, _RENAME_EXCHANGE)
    except (OSError, AttributeError):
        return False
    return True
