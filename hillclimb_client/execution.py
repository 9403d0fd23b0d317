"""The caller's side of `exec`: starts the lease holder, and awaits the exit code."""

import errno
import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from hillclimb_client.protocol import exec_channel
from hillclimb_client.protocol.errors import HillclimbError, InvalidArgument, error_from
from hillclimb_client.protocol.exec_channel import (
    FORWARDED_SIGNALS,
    ExecSpec,
    inheritable_descriptors,
)

Path = str | os.PathLike[str]
Stream = int | IO[Any] | None

# Its standard error is the command's, and no place for Python's warnings.
_HOLDER = ("-P", "-Wignore", "-m", "hillclimbd.runner.sandbox.exec_holder")
# For a command to act on Ctrl-C before a Python caller's KeyboardInterrupt kills it.
_INTERRUPT_GRACE_S = 1.0


def plan(command: Sequence[Path], project: Path | None, environment: Mapping[str, str]) -> ExecSpec:
    words = () if isinstance(command, str | os.PathLike) else command
    argv = [os.fspath(word) for word in words]
    if not argv or any("\0" in word for word in argv):
        raise InvalidArgument('Give the command as a list of words, such as ["make", "bench"].')
    folder = os.path.abspath(project) if project else None
    variables = dict(environment) | ({"PWD": folder} if folder else {})
    return ExecSpec(_find_program(argv[0], folder, variables), argv, folder, variables)


def _find_program(name: str, folder: str | None, environment: Mapping[str, str]) -> str:
    """Search as a shell does, and raise the `OSError` that starting the program would."""
    places = [""] if "/" in name else os.get_exec_path(environment)
    paths = [os.path.join(folder or os.getcwd(), place, name) for place in places]
    found = list(filter(os.path.exists if "/" in name else os.path.isfile, paths))
    if not found:
        raise FileNotFoundError(errno.ENOENT, "command not found", name)
    path = next((each for each in found if os.path.isfile(each) and os.access(each, os.X_OK)), None)
    if not path:
        raise PermissionError(errno.EACCES, "not an executable file; check its mode", name)
    script = None
    with suppress(OSError), open(path, "rb") as file:  # A binary need not be readable.
        script = re.match(rb"#![ \t]*(/[^ \t\n\0]+)", file.read(256))
    if script and not os.path.exists(interpreter := os.fsdecode(script[1])):
        raise OSError(errno.ENOEXEC, f"its interpreter {interpreter!r} does not exist", name)
    return path


def execute(
    spec: ExecSpec,
    streams: tuple[Stream, Stream, Stream],
    on_progress: Callable[[str], None] | None,
    on_granted: Callable[[socket.socket], None] | None = None,
) -> int:
    """Return the command's exit code, which is negative for a signal."""
    if subprocess.PIPE in streams:
        raise InvalidArgument("Nothing would read or write a PIPE. Give a file or a descriptor.")
    with _holder(streams) as (holder, channel), channel.makefile("rb") as lines:
        with suppress(ConnectionError):
            channel.sendall(json.dumps(spec).encode() + b"\n")
        while (line := _read_line(lines)).endswith(b"\n"):
            match json.loads(line):
                case {"progress": text} if on_progress:
                    on_progress(text)
                case {"granted": _}:
                    if on_granted:
                        on_granted(channel)
                    with suppress(ConnectionError):
                        channel.sendall(exec_channel.START)
                case {"refused": [code, message]}:
                    raise error_from(code, message)
                case {"cannot_start": [number, cause]}:
                    raise OSError(number, cause, spec.argv[0])
                case {"ended": [int(exit_code), processes_are_left]}:
                    if processes_are_left:
                        holder.detach()
                    return exit_code
    if holder.returncode in (-number for number in FORWARDED_SIGNALS):  # While it was queued.
        return holder.returncode
    raise HillclimbError(
        "A helper process of `exec` was killed or has failed, and the command has ended with it."
        " Run the command again."
    )


class _Holder(subprocess.Popen[bytes]):
    detached = False

    def detach(self) -> None:
        """Let it keep the lease for what the command left running, and reap it afterwards."""
        self.detached = True
        threading.Thread(target=self.wait, daemon=True).start()


@contextmanager
def _holder(streams: tuple[Stream, Stream, Stream]) -> Iterator[tuple[_Holder, socket.socket]]:
    """Unless the holder is detached, it has exited when this ends, and the lease with it."""
    channel, theirs = socket.socketpair()
    with channel:
        with theirs:  # Where a standard stream is closed, the pair may have taken its number.
            descriptor = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        # The holder unblocks it once a Ctrl-C would no longer print a traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            holder = _Holder(
                [sys.executable, *_HOLDER, str(descriptor)],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=[descriptor, *(each for each in inheritable_descriptors() if each > 2)],
            )
        finally:
            os.close(descriptor)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            yield holder, channel
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):
                holder.wait(_INTERRUPT_GRACE_S)
            raise
        finally:
            channel.shutdown(socket.SHUT_RDWR)
            if not holder.detached:
                holder.wait()


def _read_line(lines: IO[bytes]) -> bytes:
    try:
        return lines.readline()
    except ConnectionError:
        return b""
