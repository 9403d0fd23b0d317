"""ShinkaEvolve: `initial.*`, and an `evaluate.py` that takes `--program_path --results_dir`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hillclimbd.runner.problems.formats import other_tools
from hillclimbd.runner.problems.formats.base import Format, LoadedProblem
from hillclimbd.runner.problems.reading import read_mapping

_STEM = "initial"


def recognise(folder: Path) -> Path | None:
    evaluator = folder / "evaluate.py"
    return evaluator if evaluator.is_file() and other_tools.programs_named(_STEM, folder) else None


def load(evaluator: Path, scoring: Mapping[str, Any]) -> LoadedProblem:
    folder = evaluator.parent.resolve()
    config, message = _task_message(folder)
    loaded = other_tools.load_with_adapter(
        other_tools.first_program(_STEM, folder),
        folder / evaluator.name,
        adapter=["shinka"],
        defaults={"metric": "combined_score"},
        scoring=scoring,
        description=message,
        private_output=True,  # Its evaluators print their private metrics along with the others.
        output_artifacts=["metrics.json"],
    )
    warning = f"{config}: only evo_config.task_sys_msg is used. Give the rest as flags."
    return replace(loaded, warnings=[warning] if config else [])


def _task_message(folder: Path) -> tuple[Path | None, str | None]:
    for path in filter(Path.is_file, sorted(folder.glob("shinka*.yaml"))):
        block = read_mapping(path).get("evo_config")
        if isinstance(block, dict) and isinstance(message := block.get("task_sys_msg"), str):
            return path, message
    return None, None


FORMAT = Format("initial.* and evaluate.py", recognise, load)
