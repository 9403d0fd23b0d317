"""The machine's compilers and harnesses, for a test's daemon."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import REPOSITORY, require_loopback_only

INSTALLED = REPOSITORY / ".tools/repositories"
VENV = f"python -m venv .venv && .venv/bin/pip install -q --no-index -f {INSTALLED}/wheels"
_TOOLS = "cc gcc c++ as ld ar ranlib make cmake ctest go cargo rustc hyperfine git-lfs uname"


def add_toolchains(lab):
    require_loopback_only()
    for tool in _TOOLS.split():
        (lab.root / "bin" / tool).symlink_to(shutil.which(tool))
    lab.environment["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))


def shell(repo, command):
    """Run it in the checkout, as its owner would."""
    environment = repo.lab.environment
    done = subprocess.run(command, shell=True, cwd=repo.top, env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
