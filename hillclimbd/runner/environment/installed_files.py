"""The runner's own copies of the code that steps run, which an upgrade cannot take away."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import hillclimb_client
from hillclimbd.runner.problems import supplied
from hillclimbd.runner.sandbox import folders

_supplied = Path(supplied.__file__).parent


def supplied_folder() -> str:
    """Return the folder from which solutions and verifiers import `hillclimb`."""
    return str(_supplied)


def copy_supplied(folder: Path) -> None:
    global _supplied
    _supplied = _copy(_supplied, folder)


def install_tools(folder: Path) -> Path:
    """Return a folder that puts `hillclimb` on an agent's PATH."""
    folders.remove(folder)
    (library := folder / "lib").mkdir(parents=True)
    # Plain commands need only the standard library, and so nothing of the venv.
    start = f"import sys; sys.path.insert(0, {str(library)!r}); import hillclimb_client.__main__"
    command = shlex.join([os.path.realpath(sys.executable), "-I", "-S", "-c", start])
    (folder / "hillclimb").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "hillclimb").chmod(0o700)
    _copy(Path(hillclimb_client.__file__).parent, library / hillclimb_client.__name__)
    return folder


def _copy(source: Path, target: Path) -> Path:
    folders.remove(target)
    try:
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("live", "report"))
    except OSError:  # A runner must start on a full disk too, so that `rm` can make room.
        folders.remove(target)
        target.symlink_to(source)
    return target
