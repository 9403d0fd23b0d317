"""The `mutate` agent: random edits to the parent's source, with no model."""

import sys
from collections.abc import Mapping
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.documents import decode
from hillclimbd.runner.agents import markers, mutate_program
from hillclimbd.runner.agents.base import Agent, AgentCall


class MutateAgent(Agent):
    name = "mutate"
    kind = "blind"
    aliases = ("dummy", "toy")

    async def write(self, job: AgentCall) -> None:
        step = job.step
        seed = f"{step.context.settings.seed}/{step.search}/{step.candidate}"
        name = step.context.problem.solution[0]
        source = job.sources.get(name, "")
        blocks = [f"{block.start}:{block.stop}" for block in markers.blocks_of_parent(source, name)]
        command = [sys.executable, "-I", "-S", mutate_program.__file__, name, seed, *blocks]
        await job.run(command, job.plain_environment)

    def check_starts(self, name: str, programs: Mapping[Path, bytes]) -> None:
        if not programs:
            raise InvalidArgument(
                "The mutate agent edits an existing program, and this problem has no baseline file."
                " Add --seed-from FILE, or choose another agent with --agent."
            )
        for path, raw in programs.items():
            try:
                mutate_program.EditableSource(
                    raw, markers.blocks(decode(raw), name), name.endswith(".py")
                )
            except mutate_program.NothingToEdit as error:
                raise InvalidArgument(
                    f"The mutate agent cannot edit {path}: {error}. Fix it, or choose another"
                    " agent with --agent."
                ) from None
