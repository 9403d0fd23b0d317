"""Another tool's problem. The evaluator shows which tool's it is."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hillclimbd.runner.problems.formats import alphaevolve, layout, openevolve, shinka
from hillclimbd.runner.problems.formats.base import FILE_KEYS, Format, LoadedProblem


def recognise(folder: Path) -> Path | None:
    return folder if layout.holds_a_problem(folder) else None


def load(folder: Path, stated: Mapping[str, Any]) -> LoadedProblem:
    files = layout.find(folder := folder.resolve(), stated)
    scoring = {key: value for key, value in stated.items() if key not in FILE_KEYS}
    if alphaevolve.recognise(files):
        loaded = alphaevolve.load(files, scoring)
    elif shinka.recognise(files):
        loaded = shinka.load(files, scoring)
    else:
        loaded = openevolve.load(files, scoring)
    problem = loaded.problem.model_copy(update={"id": folder.name, "adjustments": dict(stated)})
    return replace(loaded, problem=problem)


FORMAT = Format("an initial program and an evaluator", recognise, load)
