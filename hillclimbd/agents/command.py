"""The `command` agent: any program of the user's."""

from pathlib import Path

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Attempt


class CommandAgent:
    def check(self, settings: RunSettings, starting_points: list[Path]) -> None:
        if not (settings.agent_command or "").strip():
            raise InvalidArgument("The command agent needs a command. Add --agent-command CMD.")

    def command(self, attempt: Attempt) -> list[str]:
        return ["/bin/sh", "-c", attempt.site.settings.agent_command or ""]
