"""What all of a runner's steps share."""

from collections.abc import Iterable
from pathlib import Path

from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.confinement.rules import Confinement, limited
from hillclimbd.runner.environment import installed_files, variables
from hillclimbd.runner.repository.shell import Shell
from hillclimbd.runner.repository.work_folder import WorkFolders
from hillclimbd.runner.sandbox.messages import Launch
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

    def confined(
        self, launch: Launch, context: RunContext, on: Pinned, readable: Iterable[object]
    ) -> Launch:
        """Give a user's script what a verifier gets of `launch.environment`, and no network."""
        submitted = launch.environment
        plain = variables.for_steps(variables.for_verifiers(submitted, context), context, on)
        if rules := self.confinement.rules(context, submitted, Path(launch.folder), offline=True):
            rules["readable"] += map(str, readable)
        secrets = variables.secrets_in(plain, context.routes)
        return limited(
            launch._replace(environment=plain, rules=rules, secrets=secrets), context, on
        )
