"""ShinkaEvolve: an evaluator that takes `--program_path` and `--results_dir`."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hillclimbd.runner.problems.formats.adapted import load_with_adapter
from hillclimbd.runner.problems.formats.base import LoadedProblem
from hillclimbd.runner.problems.formats.layout import Layout
from hillclimbd.runner.problems.python_source import Source
from hillclimbd.runner.problems.reading import read_mapping

_TASK = "task_sys_msg"


def recognise(files: Layout) -> bool:
    names, source = (files.program.stem, files.evaluator.name), files.source
    if files.function or (names[1] == "evaluator.py" and "evaluate" in source.functions):
        return False
    uses_it = source.has_string("--results_dir") or "run_shinka_eval" in source.text
    return uses_it or names == ("initial", "evaluate.py")


def load(files: Layout, scoring: Mapping[str, Any]) -> LoadedProblem:
    configs = [files.config] if files.config else sorted(files.folder.glob("shinka*.yaml"))
    tasks = {each: _task_in(each) for each in configs if each.is_file() and each.suffix != ".py"}
    script, extra = files.launch_script(_TASK), list[str]()
    if script:
        source = Source(script, *(each for each in files.scripts if each != script))
        tasks[script], extra = source.text_given_to(_TASK, files.folder), _extra(Source(script))
    config, task = next((each for each in tasks.items() if each[1]), (files.config or script, None))
    loaded = load_with_adapter(
        files,
        adapter=["shinka", *[f"--extra={json.dumps(extra)}"] * bool(extra)],
        defaults={"metric": "combined_score"},
        scoring=scoring,
        description=task,
        private_output=True,  # Its evaluators print their private metrics along with the others.
        output_artifacts=["metrics.json"],
    )
    if task:
        warning = f"{config}: its {_TASK} is the description. Give the search's settings as flags."
    else:
        warning = f"{config}: no {_TASK} could be read from it. Put the task in description.md."
    return replace(loaded, warnings=[warning] if config else [])


def _task_in(config: Path) -> str | None:
    block = read_mapping(config).get("evo_config")
    task = block.get(_TASK) if isinstance(block, dict) else None
    return task if isinstance(task, str) else None


def _extra(script: Source) -> list[str]:
    """Return what the script adds to the evaluator's command line."""
    for given in script.given_to("extra_cmd_args"):
        value = script.definition(given.id) if isinstance(given, ast.Name) else given
        with suppress(ValueError, TypeError, AttributeError):
            pairs = ast.literal_eval(value or given).items()
            return [word for key, each in pairs for word in (f"--{key}", str(each))]
    return []
