"""Making private folders, and removing what a program left, whatever it did to the permissions."""

import os
import stat
from collections.abc import Collection

# Every worker of a user's on one host keeps its secrets in here, so that each can hide them all.
WORKERS_FOLDER = f"/tmp/hillclimb-{os.getuid()}"


def make_private(folder: str) -> None:
    """A cleaner of /tmp may have removed the folder, and anyone may have made it since."""
    if not os.path.lexists(folder):
        os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")


def remove(path: str | os.PathLike[str]) -> None:
    """Remove a file, a link or a whole folder, if it is there. No link is followed."""
    pending, folders = [os.fspath(path)], []
    while pending:
        current = pending.pop()
        try:
            mode = os.lstat(current).st_mode
        except FileNotFoundError:
            continue
        if not stat.S_ISDIR(mode):
            os.unlink(current)
            continue
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(current, stat.S_IRWXU)
        folders.append(current)
        pending += [os.path.join(current, name) for name in os.listdir(current)]
    for folder in reversed(folders):
        os.rmdir(folder)


def keep_only(folder: str | os.PathLike[str], wanted: Collection[str], cap: int) -> None:
    """Remove all from a folder but the files at the wanted paths that are within a size."""
    os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
    for name in os.listdir(folder):
        found = os.lstat(path := os.path.join(folder, name))
        below = [each.partition("/")[2] for each in wanted if each.startswith(f"{name}/")]
        if below and stat.S_ISDIR(found.st_mode):
            keep_only(path, below, cap)
        elif name not in wanted or stat.S_ISDIR(found.st_mode) or found.st_size > cap:
            remove(path)


def remove_links(folder: str | os.PathLike[str]) -> None:
    """Remove every link below a folder."""
    pending = [os.fspath(folder)]
    while pending:
        current = pending.pop()
        os.chmod(current, stat.S_IMODE(os.lstat(current).st_mode) | stat.S_IRWXU)
        with os.scandir(current) as entries:
            for entry in list(entries):
                if entry.is_symlink():
                    os.unlink(entry)
                elif entry.is_dir():
                    pending.append(entry.path)
