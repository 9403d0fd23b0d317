"""OpenEvolve: `initial_program.*`, an `evaluator.py` with `evaluate`, and a `config.yaml`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hillclimb_client.errors import InvalidArgument
from hillclimbd.problems.formats import openevolve_config
from hillclimbd.problems.formats.base import Loaded
from hillclimbd.problems.formats.foreign import (
    Foreign,
    first_program,
    programs_named,
    python_sources,
)

_STEM = "initial_program"
_METRIC = "combined_score"


def recognise(folder: Path) -> Path | None:
    evaluator = folder / "evaluator.py"
    return evaluator if evaluator.is_file() and programs_named(_STEM, folder) else None


def load(evaluator: Path, scoring: Mapping[str, Any]) -> Loaded:
    folder = evaluator.parent.resolve()
    if "metric" not in scoring and _METRIC not in python_sources(folder):
        raise InvalidArgument(
            f"{evaluator} gives no {_METRIC}, and metrics are never averaged. Name the one to"
            " raise with --set metric=NAME; to lower it, add --set higher_is_better=false."
        )
    path = next(filter(Path.is_file, [folder / "config.yaml", folder / "config.yml"]), None)
    config, warnings = openevolve_config.read(path)
    gates = config.evaluator.cascade_thresholds if config.evaluator.cascade_evaluation else None
    foreign = Foreign(
        program=first_program(_STEM, folder),
        evaluator=folder / evaluator.name,
        adapter=["openevolve", f"--gates={json.dumps(gates)}"],
        usual={"metric": _METRIC, "time_limit_s": config.evaluator.timeout},
        description=config.system_message,
    )
    problem = foreign.problem(scoring, secret=[str(path)] if config.llm.holds_a_key else [])
    return Loaded(
        problem,
        foreign.brief(),
        folder,
        settings=config.run_settings(),
        settings_file=path,
        warnings=warnings,
    )
