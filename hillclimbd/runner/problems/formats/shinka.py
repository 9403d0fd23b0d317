"""ShinkaEvolve: `initial.*`, and an `evaluate.py` that takes `--program_path --results_dir`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hillclimbd.runner.problems.formats.base import Loaded
from hillclimbd.runner.problems.formats.other_tools import Foreign, first_program, programs_named
from hillclimbd.runner.problems.reading import read_mapping

_STEM = "initial"


def recognise(folder: Path) -> Path | None:
    evaluator = folder / "evaluate.py"
    return evaluator if evaluator.is_file() and programs_named(_STEM, folder) else None


def load(evaluator: Path, scoring: Mapping[str, Any]) -> Loaded:
    folder = evaluator.parent.resolve()
    config, message = _task_message(folder)
    foreign = Foreign(
        program=first_program(_STEM, folder),
        evaluator=folder / evaluator.name,
        adapter=["shinka"],
        usual={"metric": "combined_score"},
        description=message,
    )
    # Its evaluators print their private metrics along with the others.
    problem = foreign.problem(scoring, private_output=True, output_artifacts=["metrics.json"])
    remark = f"{config}: only evo_config.task_sys_msg is used. Give the rest as flags."
    return Loaded(problem, foreign.brief(), folder, warnings=[remark] if config else [])


def _task_message(folder: Path) -> tuple[Path | None, str | None]:
    for path in filter(Path.is_file, sorted(folder.glob("shinka*.yaml"))):
        block = read_mapping(path).get("evo_config")
        if isinstance(block, dict) and isinstance(message := block.get("task_sys_msg"), str):
            return path, message
    return None, None
