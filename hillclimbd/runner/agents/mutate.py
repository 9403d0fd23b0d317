"""The `mutate` agent: random edits to the parent's source, with no model."""

import sys
from collections.abc import Mapping
from pathlib import Path

from hillclimb_client.errors import InvalidArgument
from hillclimbd.agents import markers, mutator
from hillclimbd.agents.base import Bench, Variables
from hillclimbd.model.documents import decode
from hillclimbd.model.routes import MixEntry, Route


class MutateAgent:
    def route(self, stated: MixEntry, environment: Variables) -> Route:
        return Route(agent="mutate")

    async def write(self, bench: Bench) -> None:
        step = bench.step
        seed = f"{step.site.settings.seed}/{step.search}/{step.candidate}"
        name = step.site.problem.solution[0]
        source = bench.sources.get(name, "")
        blocks = [f"{block.start}:{block.stop}" for block in markers.blocks_of_parent(source, name)]
        command = [sys.executable, "-I", "-S", mutator.__file__, name, seed, *blocks]
        await bench.run(command, bench.plain_environment)


def require_editable(name: str, programs: Mapping[Path, bytes]) -> None:
    if not programs:
        raise InvalidArgument(
            "The mutate agent edits an existing program, and this problem has no baseline file."
            " Add --seed-from FILE, or choose another agent with --agent."
        )
    for path, raw in programs.items():
        try:
            mutator.Source(raw, markers.blocks(decode(raw), name), name.endswith(".py"))
        except mutator.NothingToEdit as error:
            raise InvalidArgument(
                f"The mutate agent cannot edit {path}: {error}. Mend it, or choose another agent"
                " with --agent."
            ) from None
