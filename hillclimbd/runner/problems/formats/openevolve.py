"""OpenEvolve: `initial_program.*`, an `evaluator.py` with `evaluate`, and a `config.yaml`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.problems.formats import openevolve_config, other_tools
from hillclimbd.runner.problems.formats.base import Format, LoadedProblem
from hillclimbd.runner.problems.reading import levels_above

_STEM = "initial_program"
_METRIC = "combined_score"


def recognise(folder: Path) -> Path | None:
    evaluator = folder / "evaluator.py"
    return evaluator if evaluator.is_file() and other_tools.programs_named(_STEM, folder) else None


def load(evaluator: Path, scoring: Mapping[str, Any], chosen: Path | None = None) -> LoadedProblem:
    """`chosen` is the configuration to use in place of `config.yaml`."""
    folder = evaluator.parent.resolve()
    has_metric = "metric" in scoring or _METRIC in other_tools.python_sources(folder)
    if not (has_metric or levels_above(folder)):
        raise InvalidArgument(
            f"{evaluator} gives no {_METRIC}, and metrics are never averaged. Name the one to"
            " raise with --set metric=NAME; to lower it, add --set higher_is_better=false."
        )
    usual = filter(Path.is_file, [folder / "config.yaml", folder / "config.yml"])
    path = chosen or next(usual, None)
    config, warnings = openevolve_config.read(path)
    if not path and (other := min(folder.glob("*config*.y*ml"), default=None)):
        warnings.append(f"{other} is not read. To use it, name it in place of the folder.")
    stated = config.evaluator
    gates = stated.cascade_thresholds if stated.cascade_evaluation else None
    options = {"gates": gates, "keywords": stated.evaluator_args}
    flags = [f"--{name}={json.dumps(value, default=str)}" for name, value in options.items()]
    loaded = other_tools.load_with_adapter(
        other_tools.first_program(_STEM, folder),
        folder / evaluator.name,
        adapter=["openevolve", *flags],
        defaults={"metric": _METRIC, "time_limit_s": stated.timeout},
        scoring=scoring,
        description=config.system_message,
        secret=[str(path)] if config.llm.holds_a_key else [],
    )
    return replace(loaded, settings=config.run_settings(), settings_file=path, warnings=warnings)


FORMAT = Format("initial_program.* and evaluator.py", recognise, load)
