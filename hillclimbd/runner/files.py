"""Handling what a step left. The runner is not sandboxed, so it trusts none of it."""

import hashlib
import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO

SOLUTION = "solution.py"
PARAMS = "params.json"

MAX_CODE_BYTES = 1 << 23
_MAX_CODE_FILES = 64

Code = dict[str, bytes]


class Unusable(OSError):
    """A file is missing, too large or not a regular file."""


def open_regular(path: Path) -> BinaryIO:
    """Open a file, following no link and waiting on no pipe."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise Unusable(f"{path.name} is missing") from None
    except OSError as error:
        cause = "is a link" if path.is_symlink() else f"cannot be read ({error.strerror})"
        raise Unusable(f"{path.name} {cause}") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Unusable(f"{path.name} is not a regular file")
    return open(descriptor, "rb")


def read_regular(path: Path, cap: int) -> bytes:
    with open_regular(path) as file:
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


def read_code(folder: Path) -> Code:
    """Return the files that make a candidate. Whatever else lies in its folder is not scored."""
    others = sorted(
        name
        for name in (os.listdir(folder) if folder.is_dir() else [])
        if name == PARAMS
        or (name.startswith("candidate_") and name.endswith(".py") and name.isprintable())
    )
    if len(others) > _MAX_CODE_FILES:
        raise Unusable(f"there are more than {_MAX_CODE_FILES} candidate_*.py files")
    return {name: read_regular(folder / name, MAX_CODE_BYTES) for name in (SOLUTION, *others)}


def write_code(folder: Path, code: Code) -> None:
    for name, content in code.items():
        (folder / name).write_bytes(content)


def digest(code: Code) -> str:
    hashed = hashlib.sha256()
    for name, content in code.items():
        hashed.update(b"%b\0%d\0%b" % (name.encode(), len(content), content))
    return hashed.hexdigest()


def write_durably(path: Path, content: bytes) -> None:
    """Replace a private file, whole or not at all."""
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def sync(*paths: Path) -> None:
    """See that files and folders outlast a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
