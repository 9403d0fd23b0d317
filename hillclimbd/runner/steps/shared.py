"""What all of a runner's steps share."""

from pathlib import Path

from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.confinement.rules import Confinement
from hillclimbd.runner.environment import installed_files
from hillclimbd.runner.repository.shell import Shell
from hillclimbd.runner.repository.work_folder import WorkFolders
from hillclimbd.runner.sandbox.spawner import Spawner
from hillclimbd.runner.workspace.private_state import PrivateState


class StepResources:
    def __init__(self, spawner: Spawner, state: Path, private: Path) -> None:
        self.spawner = spawner
        self.private_state = PrivateState(private)
        self.confinement = Confinement(state, spawner.temp_root)
        self.logins = Logins(private / "logins")
        self.tools = installed_files.install_tools(private / "tools")
        installed_files.copy_supplied(private / "supplied")
        self.work_folders = WorkFolders()

    def shell(self, context: RunContext, on: Pinned, records: Path) -> Shell:
        environment = self.private_state.environment(context.run_id)
        return Shell(context, on, environment, self.spawner, self.confinement, records)
