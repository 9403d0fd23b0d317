"""Holding each file of a problem once, for all the runs that lie in one folder.

Snapshots hold hard links to a pool in which files are named by their content. So every run has an
ordinary folder of its own, and a file of the pool that has no other link is unused.
"""

import filecmp
import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def share(copies: Iterable[str], run_folder: Path) -> None:
    """Replace copies with links into the pool. Where that fails, a copy stays as it is."""
    pool, draft = _pool(run_folder), f"{run_folder}/.link"
    pool.mkdir(0o700, exist_ok=True)
    # By inode: a run's own snapshots share their files already.
    pooled: dict[int, str] = {}
    for copy, found in [(each, os.lstat(each)) for each in copies]:
        with suppress(OSError):  # Not every file system has hard links, and all limit their number.
            if found.st_ino not in pooled:
                pooled[found.st_ino] = _add(pool, copy, found.st_mode)
            if not os.path.samefile(pooled[found.st_ino], copy):
                os.link(pooled[found.st_ino], draft)
                os.replace(draft, copy)


def remove_unused(run_folder: Path) -> None:
    """Call this after removing a run. It empties the pool of what only that run had."""
    with suppress(OSError), os.scandir(pool := _pool(run_folder)) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.stat(follow_symlinks=False).st_nlink == 1:
                    os.unlink(entry)
        pool.rmdir()


def _add(pool: Path, copy: str, mode: int) -> str:
    with open(copy, "rb") as file:
        name = f"{pool}/{hashlib.file_digest(file, 'sha256').hexdigest()}-{mode:o}"
    with suppress(FileNotFoundError):
        if os.lstat(name).st_mode == mode and filecmp.cmp(name, copy, shallow=False):
            return name
        os.unlink(name)  # Someone has edited an earlier run's snapshot.
    os.link(copy, name)
    return name


def _pool(run_folder: Path) -> Path:
    """Users may share `paths.runs_dir`, but no file."""
    return run_folder.with_name(f".files-{os.getuid()}")
