"""AlphaEvolve: a script that takes `--output-file`, or a function of the candidate's files."""

import ast
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.problems.formats.adapted import PREINSTALLED, load_with_adapter
from hillclimbd.runner.problems.formats.base import LoadedProblem
from hillclimbd.runner.problems.formats.layout import Layout
from hillclimbd.runner.problems.python_source import (
    Function,
    Source,
    imported_modules,
    last_name,
    strings_in,
)
from hillclimbd.runner.problems.reading import read_text

_SCRIPTS_TIME_LIMIT_S = 60
_EXPERIMENT = "AlphaEvolveExperiment"
_CLIENTS_PACKAGES = PREINSTALLED | {
    "matplotlib": "matplotlib",
    "pydantic": "pydantic",
    "requests": "requests",
    "dotenv": "python-dotenv",
}


def recognise(files: Layout) -> bool:
    takers = _taking_a_candidate(files.source)
    if _is_script(files) or "alpha_evolve" in imported_modules(files.source.text):
        return True
    if files.function:
        return files.function in takers or files.function == _launched_function(files)
    return bool(takers or _launched_function(files))


def load(files: Layout, scoring: Mapping[str, Any]) -> LoadedProblem:
    if files.config and files.config.suffix != ".py":
        raise InvalidArgument(
            f"{files.config} is not the Python script that starts the experiment, which is all the"
            " configuration of AlphaEvolve's that is read. Leave it out, and give flags."
        )
    packages = _dependencies(files.folder / "pyproject.toml")
    if _is_script(files):
        has_flag = files.source.has_flag
        by_file = has_flag("input-program-file") and not has_flag("program-dir")
        adapter = ["alphaevolve", *["--by-file"] * by_file]
        defaults = {"metric": "score", "time_limit_s": _SCRIPTS_TIME_LIMIT_S}
        return load_with_adapter(files, adapter, defaults, scoring, packages=packages)

    # The launch script names the metric that counts and the program's file, with the first program.
    launcher = files.launch_script(_EXPERIMENT)
    source = Source(*filter(None, [launcher, files.evaluator]))
    metric, path, description = (
        source.text_given_to(name, files.folder) if launcher else None
        for name in ("metric", "path", "problem_description")
    )
    adapter = ["alphaevolve", f"--function={_function(files)}"]
    adapter += [f"--path={path or files.program.name}", *[f"--metric={metric}"] * bool(metric)]
    return load_with_adapter(
        files,
        adapter,
        {"metric": metric or "score"},
        scoring,
        description=description,
        packages=packages,
        preinstalled=_CLIENTS_PACKAGES,
    )


def _is_script(files: Layout) -> bool:
    is_python = files.program.suffix == ".py"
    return is_python and not files.function and files.source.has_flag("output-file")


def _function(files: Layout) -> str:
    if name := files.function or _launched_function(files):
        return name
    takers = _taking_a_candidate(files.source)
    helpers = {name for each in takers.values() for name in _given_the_argument(each)}
    outermost = sorted(takers.keys() - helpers)
    if len(outermost) != 1:
        found = f"could be {' or '.join(outermost)}" if outermost else "was not found"
        raise InvalidArgument(
            f"The function of {files.evaluator} that scores a candidate {found}. Name it with"
            " --evaluator FILE:FUNCTION."
        )
    return outermost[0]


def _launched_function(files: Layout) -> str | None:
    """Return the evaluator's function that the launch script hands to the experiment."""
    launcher = files.launch_script(_EXPERIMENT)
    for node in Source(launcher).nodes if launcher else ():
        if isinstance(node, ast.Call) and last_name(node.func) == _EXPERIMENT:
            given = map(last_name, [*node.args, *(each.value for each in node.keywords)])
            return next((str(name) for name in given if name in files.source.functions), None)
    return None


def _taking_a_candidate(source: Source) -> dict[str, Function]:
    """Return the functions that take `["content"]["files"]` of their argument, or have it taken."""
    functions = {
        name: each
        for name, each in source.functions.items()
        if each.args.args and len(each.args.args) - len(each.args.defaults) <= 1
    }
    takers = {name: each for name, each in functions.items() if _takes_files(each)}
    while callers := {
        name: each
        for name, each in functions.items()
        if name not in takers and takers.keys() & _given_the_argument(each)
    }:
        takers |= callers
    return takers


def _takes_files(function: Function) -> bool:
    reads = rf"\b{function.args.args[0].arg}(\[|\.get\()'content'"
    return "files" in strings_in(function) and bool(re.search(reads, ast.unparse(function)))


def _given_the_argument(function: Function) -> set[object]:
    """Return the names of the functions that it passes its first argument on to."""
    own = function.args.args[0].arg
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    return {last_name(call.func) for call in calls if own in map(last_name, call.args)}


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
