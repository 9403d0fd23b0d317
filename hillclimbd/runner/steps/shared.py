"""What all of a runner's steps share."""

import shlex
import sys
from pathlib import Path

import hillclimb_client
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.confinement.rules import Confinement
from hillclimbd.runner.repository.shell import Shell
from hillclimbd.runner.repository.work_folder import WorkFolders
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.sandbox.spawner import Spawner
from hillclimbd.runner.workspace.private_state import PrivateState


class StepResources:
    def __init__(self, spawner: Spawner, state: Path, private: Path) -> None:
        self.spawner = spawner
        self.private_state = PrivateState(private)
        self.confinement = Confinement(state, spawner.temp_root)
        self.logins = Logins(private / "logins")
        # The folder that puts `hillclimb` on an agent's PATH.
        self.tools = _install_tools(private / "tools")
        self.work_folders = WorkFolders()

    def shell(self, context: RunContext, on: Pinned, records: Path) -> Shell:
        environment = self.private_state.environment(context.run_id)
        return Shell(context, on, environment, self.spawner, self.confinement, records)


def _install_tools(folder: Path) -> Path:
    """Link to the package, because the sandbox may hide the listing of the folder that holds it."""
    folders.remove(folder)
    (library := folder / "lib").mkdir(parents=True)
    (library / hillclimb_client.__name__).symlink_to(Path(hillclimb_client.__file__).parent)
    start = f"import sys; sys.path.insert(0, {str(library)!r}); import hillclimb_client.__main__"
    command = shlex.join([sys.executable, "-I", "-S", "-c", start])
    (folder / "hillclimb").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "hillclimb").chmod(0o700)
    return folder
