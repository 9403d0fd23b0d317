"""Writing files so that they outlast a power cut."""

import os
import tempfile
from pathlib import Path

from hillclimbd.runner.sandbox import kernel


def write_durably(path: Path, content: bytes) -> None:
    """Replace a private file, whole or not at all."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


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
