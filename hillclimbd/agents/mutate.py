"""The `mutate` agent: random edits to the parent's source, with no model."""

import sys
from pathlib import Path

from hillclimb_client.errors import InvalidArgument
from hillclimbd.agents import markers, mutator
from hillclimbd.agents.base import Bench, Variables
from hillclimbd.model.documents import decode
from hillclimbd.model.problem import Problem
from hillclimbd.model.routes import MixEntry, Route


class MutateAgent:
    def route(self, stated: MixEntry, environment: Variables) -> Route:
        return Route(agent="mutate")

    async def write(self, bench: Bench) -> None:
        step = bench.step
        seed = f"{step.site.settings.seed}/{step.search}/{step.candidate}"
        name = step.site.problem.solution[0]
        source = bench.sources.get(name, "")
        blocks = [f"{block.start}:{block.stop}" for block in markers.blocks(source)]
        command = [sys.executable, "-I", "-S", mutator.__file__, name, seed, *blocks]
        await bench.run(command, bench.plain_environment)


def require_editable(problem: Problem, starting_points: list[Path]) -> None:
    if not (name := problem.solution[0]).endswith(".py"):
        raise InvalidArgument(
            f"The mutate agent edits Python, not {name}. Choose one with --agent."
        )
    if not starting_points:
        raise InvalidArgument(
            "The mutate agent edits an existing program, and this problem has no baseline file."
            " Add --seed-from FILE, or choose another agent with --agent."
        )
    for path in starting_points:
        raw = path.read_bytes()
        try:
            mutator.Source(raw, markers.blocks(decode(raw)))
        except mutator.NothingToEdit as error:
            raise InvalidArgument(
                f"The mutate agent cannot edit {path}: {error}. Mend it, or choose another agent"
                " with --agent."
            ) from None
