"""Renaming and linking between a step's mounts. In a shell, these folders may well share one."""

import errno
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack

from hillclimbd.runner.sandbox import folders, process_tree
from hillclimbd.runner.sandbox.path_access import PathAccess


def in_real_mounts(
    call: Callable[..., None], source: str, target: str, layout: PathAccess, real_root: int
) -> int:
    """Make the call on the machine's own mounts, and return its error number."""
    with ExitStack() as opened:

        def open_folder_of(path: str) -> int:
            """The step may swap a folder for a link at any time, so the descriptor is checked."""
            folder = os.path.dirname(path)
            opened.callback(os.close, found := os.open(f".{folder}", os.O_PATH, dir_fd=real_root))
            if layout.of(os.readlink(f"/proc/self/fd/{found}")) != "writable":
                raise OSError(errno.EXDEV, "not writable")
            return found

        try:
            at = {"src_dir_fd": open_folder_of(source), "dst_dir_fd": open_folder_of(target)}
            call(os.path.basename(source), os.path.basename(target), **at)
        except OSError as error:
            return error.errno or errno.EXDEV
    return 0


def move_by_copying(source: str, target: str) -> int:
    """Return the error number. A file that is open cannot move, since its writes would be lost."""
    open_paths = (path for _, path in process_tree.open_files())
    if any(path == source or path.startswith(f"{source}/") for path in open_paths):
        return errno.EXDEV
    draft = f"{os.path.dirname(target)}/.moving-{os.getpid()}"
    try:
        if os.path.isdir(source) and not os.path.islink(source):
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        os.replace(draft, target)
        folders.remove(source)
    except (OSError, RecursionError) as error:
        folders.remove(draft)
        return getattr(error, "errno", None) or errno.EXDEV
    return 0
