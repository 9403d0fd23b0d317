"""What it takes to reproduce a run: the machine, the release and the runtime's packages."""

import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from hillclimb_client.protocol.version import RELEASE
from hillclimbd.model.events import Platform, SetUp
from hillclimbd.model.hooks import Inspect
from hillclimbd.runner.workspace.run_folder import Workspace
from hillclimbd.system.machine_identity import cpu_model


def inspect(step: Inspect) -> SetUp:
    prefix = Path(step.context.python).parent.parent
    platform = Platform(
        release=RELEASE,
        python=_python_version(step.context.python, prefix),
        kernel=f"Linux {os.uname().release}",
        host=socket.gethostname(),
        cpu_model=cpu_model(),
        cpus=os.cpu_count() or 1,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    )
    installed = prefix.glob("lib/python3*/*-packages/*.dist-info")
    if step.context.problem.repository:  # It uses its own environment.
        installed = Workspace(step.context.folder).problem.glob(
            "*/lib/python3*/*-packages/*.dist-info"
        )
    return SetUp(
        platform=platform,
        packages=sorted({path.stem.replace("-", "==", 1) for path in installed}, key=str.lower),
    )


def _python_version(python: str, prefix: Path) -> str:
    """Read it from files, since starting the interpreter would need a sandboxed step."""
    real = os.path.realpath(python)
    if real == os.path.realpath(sys.executable):
        return sys.version.partition(" ")[0]
    with suppress(OSError, ValueError):
        if stated := re.search(r"(?m)^version\w* = (\S+)", (prefix / "pyvenv.cfg").read_text()):
            return stated[1]
    return os.path.basename(real).removeprefix("python")
