"""Reading files that a step wrote. The runner has no sandbox, so it follows no link in them."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from hillclimbd.runner.sandbox import kernel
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


def write_durably(path: Path, content: bytes) -> None:
    """Replace a private file, whole or not at all."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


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


def sync(*paths: Path) -> None:
    """See that files and folders outlast a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_file_system(folder: Path) -> None:
    """For a folder with so many new files that syncing each would take long."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        kernel.call("syncfs", descriptor)
    finally:
        os.close(descriptor)


def sync_tree(top: Path) -> None:
    """See that a new folder outlasts a power cut, with all that is in it."""
    for folder, _, names in os.walk(top):
        paths = (Path(folder, name) for name in names)
        sync(*(path for path in paths if not path.is_symlink()), Path(folder))
    sync(top.parent.resolve())
