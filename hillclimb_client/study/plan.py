"""The runs of a study: their settings, their seeds and their order."""

import csv
import itertools
import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import HillclimbError, InvalidArgument
from hillclimb_client.protocol.wording import dollars, parse_setting

_MOST_RUNS = 1000
_CAP = "budget.max_cost_usd"


class Group(NamedTuple):
    problem: str
    varied: dict[str, str | None]
    # All that its runs are submitted with, but for the seed.
    settings: Json
    first_seed: int


class Plan(NamedTuple):
    groups: list[Group]
    repeats: int
    max_cost_usd: float | None
    warnings: list[str]
    # The strategies and templates that its runs copy.
    extensions: list[Path]

    def turns(self) -> Iterator[tuple[int, int, Json]]:
        """Yield each run's group, repeat and settings. Each round starts with the next group."""
        size = len(self.groups)
        for repeat, place in itertools.product(range(self.repeats), range(size)):
            group = self.groups[number := (repeat + place) % size]
            seed = group.first_seed + repeat * size + number
            yield number, repeat, {**group.settings, "seed": seed}


def label(problem: str, varied: Json) -> str:
    return " ".join([problem, *(f"{key}={value or 'null'}" for key, value in varied.items())])


def make_plan(
    client: FullClient,
    problems: Sequence[str],
    variations: Sequence[str],
    repeats: int,
    settings: Json,
    seeds: Sequence[str],
    needs_agents: bool,
) -> Plan:
    """Check every group as `submit` would, so that none starts unless all can."""
    choices = dict(map(_read_variation, variations))
    if len(choices) < len(variations):
        raise InvalidArgument("--vary names one key twice. Give all its values at once: KEY=A,B,C.")
    for key in choices.keys() & {"seed", "learning.inherit"}:
        raise InvalidArgument(f"A study sets {key} for each run itself. Leave it out of --vary.")
    runs = len(problems) * math.prod(map(len, choices.values())) * repeats
    if not (repeats >= 1 and runs <= _MOST_RUNS):
        raise InvalidArgument(f"A study has 1 to {_MOST_RUNS} runs, not {runs:,}. Change --repeat.")

    def check(problem: str, varied: Json, own: Json) -> Json:
        try:
            return client.dry_run(problem, own, seeds, needs_agents=needs_agents)
        except HillclimbError as error:
            raise type(error)(f"{label(problem, varied)}: {error}") from None

    groups, warnings, caps, extensions = [], [], [], set[Path]()
    for problem, values in itertools.product(problems, itertools.product(*choices.values())):
        varied = dict(zip(choices, values, strict=True))
        own = {**settings, **varied, "learning.inherit": False}
        planned = check(problem, varied, own)
        if cap := planned["settings"]["budget"]["max_cost_usd"]:
            # Equal parts keep the comparison fair, and hold without this process.
            own[_CAP] = cap if _CAP in varied else cap / runs
            caps.append(own[_CAP] * repeats)
            planned = check(problem, varied | {"its share of the cap": dollars(own[_CAP])}, own)
        groups.append(Group(problem, varied, own, planned["settings"]["seed"]))
        warnings += planned["warnings"]
        named = (planned["settings"][key] or "" for key in ("strategy", "prompts"))
        for path in filter(Path.is_absolute, map(Path, named)):
            extensions.update(filter(Path.is_file, [path, *path.glob("*.j2"), *path.glob("*.txt")]))
    if _CAP in choices and _CAP in settings:
        raise InvalidArgument(
            f"With --vary {_CAP}, each run has its own cap. Leave out --max-cost."
        )
    total = sum(caps) if len(caps) == len(groups) else None
    return Plan(groups, repeats, total, list(dict.fromkeys(warnings)), sorted(extensions))


def _read_variation(text: str) -> tuple[str, list[str | None]]:
    key, _, listed = map(str.strip, text.partition("="))
    rows = csv.reader(listed.splitlines(keepends=True), skipinitialspace=True)
    values = [each.strip() for row in rows for each in row]
    if not (key and values and all(values)):
        raise InvalidArgument(
            f"--vary takes KEY=A,B, such as strategy=greedy,evolve, not {shlex.quote(text)}. Put"
            " a value with a comma in double quotes."
        )
    return key, [parse_setting(f"{key}={value}")[1] for value in values]
