"""The runs of a study: their settings, their seeds and their order."""

import csv
import glob
import hashlib
import itertools
import json
import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import HillclimbError, InvalidArgument
from hillclimb_client.protocol.wording import dollars, dotted, parse_setting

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
    # A digest of each setting and file that makes its runs alike, by name.
    digests: dict[str, str]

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

    groups, warnings, caps, digests = [], [], [], dict[str, str]()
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
        for name, content in _inputs(planned, seeds, label(problem, varied)):
            digests[name] = hashlib.sha256(content).hexdigest()
    if _CAP in choices and _CAP in settings:
        raise InvalidArgument(
            f"With --vary {_CAP}, each run has its own cap. Leave out --max-cost."
        )
    total = sum(caps) if len(caps) == len(groups) else None
    return Plan(groups, repeats, total, list(dict.fromkeys(warnings)), digests)


def _inputs(planned: Json, seeds: Sequence[str], group: str) -> Iterator[tuple[str, bytes]]:
    """Yield what a group's runs start from. Data is too large, so its change is told afterwards."""
    settings, problem = planned["settings"], planned["problem"]
    for key, value in dotted(settings | problem):
        yield f"{key} of {group}", json.dumps(value).encode()
    words = (word for key in ("verifier", "run", "score") for word in problem[key] or ())
    named = [word.removeprefix("{problem}/") for word in words if word.startswith("{problem}/")]
    named += problem["baseline_file"], *problem["baseline_files"].values()
    named += "description.md", "params.json"
    paths = [Path(planned["source"], each) for each in named if each]
    paths += (Path(each).expanduser().absolute() for each in seeds)
    paths += filter(Path.is_absolute, (Path(settings[k] or "") for k in ("strategy", "prompts")))
    for path in paths:
        # A folder holds a solution or templates.
        patterns = *problem["solution"], "*.j2", "*.txt"
        inside = (e for p in patterns for e in glob.glob(p, root_dir=path, recursive=True))
        for file in filter(Path.is_file, [path, *map(path.joinpath, inside)]):
            yield str(file), file.read_bytes()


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
