"""Reading files that a step wrote. The runner has no sandbox, so it follows no link in them."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from hillclimbd.runner.sandbox.durable_files import write_durably
from hillclimbd.runner.sandbox.output import redact

_MAX_SCRUBBED_BYTES = 1 << 26


class Unusable(OSError):
    """A file is missing, too large or not a regular file."""


def open_regular(path: Path, dir_fd: int | None = None) -> BinaryIO:
    """Open a file, following no link and waiting on no pipe."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)
    except FileNotFoundError:
        raise Unusable(f"{path.name} is missing") from None
    except OSError as error:
        cause = "is a link" if error.errno == errno.ELOOP else f"cannot be read ({error.strerror})"
        raise Unusable(f"{path.name} {cause}") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Unusable(f"{path.name} is not a regular file")
    return open(descriptor, "rb", buffering=0)


def read_regular(path: Path, cap: int, dir_fd: int | None = None) -> bytes:
    with open_regular(path, dir_fd) as file:
        _require_within(file, path, cap)
        return file.read()


def copy_regular(source: Path, target: Path, cap: int) -> None:
    with open_regular(source) as file:
        _require_within(file, source, cap)
        with target.open("xb") as copy:
            shutil.copyfileobj(file, copy)


def _require_within(file: BinaryIO, path: Path, cap: int) -> None:
    if os.fstat(file.fileno()).st_size > cap:
        raise Unusable(f"{path.name} is over the limit of {cap >> 20} MiB")


def scrub(folder: Path, secrets_for: Callable[[str], list[str]]) -> None:
    """Redact secrets, which depend on its relative path, in every file below a folder."""
    for path in map(Path, below(folder)):
        with suppress(OSError):
            content = read_regular(path, _MAX_SCRUBBED_BYTES)
            secrets = secrets_for(str(path.relative_to(folder)))
            if (redacted := redact(content, secrets)) != content:
                write_durably(path, redacted)


def below(folder: Path) -> Iterator[str]:
    """Yield the regular files at any depth. `os.walk` recurses, and a step can nest without end."""
    pending = [str(folder)]
    while pending:
        with suppress(OSError):
            for entry in sorted(os.scandir(pending.pop()), key=lambda each: each.name):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    yield entry.path
