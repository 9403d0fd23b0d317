"""What the runner needs of an agent."""

from pathlib import Path
from typing import Protocol

from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Attempt


class Agent(Protocol):
    def check(self, settings: RunSettings, starting_points: list[Path]) -> None:
        """Raise at submit if the agent could not work on this run."""

    def command(self, attempt: Attempt) -> list[str]:
        """Return the program to run in the candidate's folder, with the prompt as its input."""
