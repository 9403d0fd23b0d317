"""The `hillclimb` command for agents' PATH."""

import shlex
import sys
from pathlib import Path

import hillclimb_client
from hillclimbd.runner.sandbox import folders


def install_tools(folder: Path) -> Path:
    """Link to the package, because the sandbox may hide the listing of the folder that holds it."""
    folders.remove(folder)
    (library := folder / "lib").mkdir(parents=True)
    (library / hillclimb_client.__name__).symlink_to(Path(hillclimb_client.__file__).parent)
    start = f"import sys; sys.path.insert(0, {str(library)!r}); import hillclimb_client.__main__"
    command = shlex.join([sys.executable, "-I", "-S", "-c", start])
    (folder / "hillclimb").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "hillclimb").chmod(0o700)
    return folder
