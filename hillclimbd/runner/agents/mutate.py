"""The `mutate` agent: random edits to the parent's source, with no model."""

import random
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.agents import markers, mutate_program
from hillclimbd.runner.agents.base import Agent, AgentCall
from hillclimbd.runner.agents.failures import CallFailed


class MutateAgent(Agent):
    name = "mutate"
    kind = "blind"
    aliases = ("dummy", "toy")

    async def write(self, job: AgentCall) -> None:
        step = job.step
        seed = f"{step.context.settings.seed}/{step.search}/{step.candidate}"
        problem = step.context.problem
        name = await run_sync(_pick_file, job, seed) if problem.repository else problem.solution[0]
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


def _pick_file(job: AgentCall, seed: str) -> str:
    """One with a named constant is likelier, as such a place is within a file."""
    weights = {}
    for name in job.sources:
        with suppress(mutate_program.NothingToEdit):
            raw = (job.folder / name).read_bytes()
            weights[name] = mutate_program.EditableSource(raw, (), name.endswith(".py")).weight
    if not weights:
        raise CallFailed("crash", "mutate found no number or operator to change")
    return random.Random(seed).choices(list(weights), list(weights.values()))[0]
