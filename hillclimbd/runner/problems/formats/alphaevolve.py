"""AlphaEvolve: `initial_program.py`, and an `evaluator.py` that takes `--output-file`."""

import ast
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.problems.formats.base import Format, LoadedProblem
from hillclimbd.runner.problems.formats.other_tools import load_with_adapter
from hillclimbd.runner.problems.reading import read_text

_PROGRAM = "initial_program.py"
_TIME_LIMIT_S = 60


def recognise(folder: Path) -> Path | None:
    evaluator = folder / "evaluator.py"
    if not (evaluator.is_file() and (folder / _PROGRAM).is_file()):
        return None
    return evaluator if _mentions(evaluator, "output-file") else None


def load(evaluator: Path, scoring: Mapping[str, Any]) -> LoadedProblem:
    evaluator = evaluator.parent.resolve() / evaluator.name
    by_file = _mentions(evaluator, "input-program-file") and not _mentions(evaluator, "program-dir")
    return load_with_adapter(
        evaluator.with_name(_PROGRAM),
        evaluator,
        adapter=["alphaevolve", *["--by-file"] * by_file],
        defaults={"metric": "score", "time_limit_s": _TIME_LIMIT_S},
        scoring=scoring,
        packages=_dependencies(evaluator.with_name("pyproject.toml")),
    )


def _mentions(evaluator: Path, flag: str) -> bool:
    """Whether the flag is a string literal in the code. A comment does not count."""
    source = read_text(evaluator)
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = ast.walk(ast.parse(source))
        return any(isinstance(n, ast.Constant) and n.value in (flag, f"--{flag}") for n in nodes)
    return f"--{flag}" in source  # The runtime's Python may be newer than ours.


def _dependencies(path: Path) -> list[str]:
    if not path.is_file():
        return []
    try:
        listed = tomllib.loads(read_text(path)).get("project", {}).get("dependencies", [])
    except (tomllib.TOMLDecodeError, AttributeError, RecursionError) as error:
        raise InvalidArgument(f"{path}: not readable as a project: {error}. Fix it.") from None
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise InvalidArgument(f"{path}: project.dependencies should be a list of requirements.")
    return listed


FORMAT = Format("initial_program.* and evaluator.py", recognise, load)
