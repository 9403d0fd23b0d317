"""The `mutate` agent: random edits to the parent's source, with no model."""

import sys
from pathlib import Path

from hillclimb_client.errors import InvalidArgument
from hillclimbd.agents import mutator
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.steps import Attempt


class MutateAgent:
    def check(self, settings: RunSettings, starting_points: list[Path]) -> None:
        if not starting_points:
            raise InvalidArgument(
                "The mutate agent edits an existing program, and this problem has no baseline file."
                " Add --seed-from FILE, or choose another agent with --agent-command CMD."
            )
        for path in starting_points:
            try:
                mutator.Source(path.read_bytes())
            except mutator.NothingToEdit as error:
                raise InvalidArgument(
                    f"The mutate agent cannot edit {path}: {error}. Mend it, or choose another"
                    " agent with --agent-command CMD."
                ) from None

    def command(self, attempt: Attempt) -> list[str]:
        seed = f"{attempt.site.settings.seed}/{attempt.search}/{attempt.candidate}"
        return [sys.executable, "-I", "-S", mutator.__file__, seed]
