"""The layout of a run's folder."""

import os
from pathlib import Path

from hillclimb_client.errors import FailedPrecondition
from hillclimbd.process import folders

AGENT_LOG = "agent.log"
AGENT_STDERR = "agent-stderr.log"
VERIFIER_LOG = "verifier.log"


class Workspace:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.problem = self.folder / "problem"
        self.data = self.folder / "data"

    def require(self) -> None:
        if not self.problem.is_dir():
            raise FailedPrecondition(
                f"The run's folder {self.folder} has been moved or removed. Put it back."
            )

    def starting_point(self, seed: int | None) -> Path:
        return self.folder / "starts" / ("baseline" if seed is None else f"seed-{seed}")

    def search(self, search: str) -> Path:
        return self.folder / "searches" / search

    def candidate(self, search: str, candidate: str) -> Path:
        return self.search(search) / "candidates" / candidate

    def trials(self, search: str, candidate: str) -> Path:
        return self.candidate(search, candidate) / "trials"

    def replicate(self, search: str, candidate: str, trial: int, seed: int) -> Path:
        return self.trials(search, candidate) / f"t{trial}" / "replicates" / f"r{seed}"

    def try_(self, search: str, candidate: str, number: int) -> Path:
        """Not in the candidate's folder, where its agent is still at work."""
        return self.search(search) / "tries" / candidate / str(number)

    def lay_out(self, folder: Path) -> None:
        """Make a folder for a step to work in, without what an interrupted one left there."""
        self.require()
        folders.remove(folder)
        folder.mkdir(parents=True)
        for target in self.problem, self.data:
            (folder / target.name).symlink_to(os.path.relpath(target, folder))
