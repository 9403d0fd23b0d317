"""Finding the problem that a user named."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimbd.model.validation import did_you_mean
from hillclimbd.runner.problems.formats import FORMATS, layout, other_tools, problem_yaml
from hillclimbd.runner.problems.formats.base import FILE_KEYS, LoadedProblem
from hillclimbd.runner.problems.reading import read_mapping

CATALOG = Path(__file__).parent / "catalog"
EXAMPLE_REPOSITORY = "close-pairs"

Loader = Callable[[Mapping[str, Any]], LoadedProblem]


def load_problem(
    target: str, here: Path, problems_dir: Path, stated: Mapping[str, Any]
) -> LoadedProblem:
    """`target` is a path from `here`, a name under `problems_dir`, or a bundled name.

    `stated` holds the problem's keys that the command line sets.
    """
    if "://" in target:
        raise InvalidArgument(
            f"{target} names a provider of problems, and hillclimbd has none. Put the problem in a"
            " folder, and name that."
        )
    named = here / target
    places = [named, problems_dir / target, CATALOG / target]
    if os.path.isfile(named) and named.suffix in (".yaml", ".yml"):
        return _load_file(named, here, stated)
    if stated.keys() & FILE_KEYS and (folder := next(filter(os.path.isdir, places), None)):
        if "evaluator" not in stated and (own := problem_yaml.recognise(folder)):
            _refuse_named_files(own, stated)
        return _load_named_files(folder, here, stated)
    if loader := next(filter(None, map(loader_for, places)), None):
        return loader(stated)
    if existing := next(filter(os.path.exists, places), None):
        if existing == CATALOG / EXAMPLE_REPOSITORY or (existing / ".git").exists():
            get = f"`hillclimb problem get {target}`, and then " * existing.is_relative_to(CATALOG)
            raise NotFound(f"{existing} is a repository. Use {get}`hillclimb optimize`.")
        layouts = "; or with ".join(each.files for each in FORMATS)
        raise NotFound(
            f"{existing} is not a problem. That is a folder with {layouts}. Name files of"
            " other names with --program and --evaluator. `hillclimb problem new NAME` writes one."
        )
    bundled = list(problems_in(CATALOG))
    hint = did_you_mean(target, [*problems_in(problems_dir), *bundled])
    raise NotFound(
        f"There is no problem {target!r} here, under {problems_dir} or in the catalog."
        + (hint or f" The catalog has: {', '.join(bundled)}.")
    )


def _load_file(path: Path, here: Path, stated: Mapping[str, Any]) -> LoadedProblem:
    """It is a `problem.yaml` by any name, or another tool's configuration."""
    keys = read_mapping(path).keys()
    in_subfolder = path.parent.name.startswith("config") and not other_tools.recognise(path.parent)
    folder = path.parent.parent if in_subfolder else path.parent
    if "metric" not in keys and (other_tools.recognise(folder) or stated.keys() & FILE_KEYS):
        return _load_named_files(folder, here, {"config": str(path), **stated})
    if "metric" not in keys and keys & {"problems", "target"}:
        raise InvalidArgument(
            f"{path} is a suite, which only `hillclimb submit` takes. Name a problem."
        )
    _refuse_named_files(path, stated)
    return problem_yaml.load(path, stated)


def _load_named_files(folder: Path, here: Path, stated: Mapping[str, Any]) -> LoadedProblem:
    named = {
        key: layout.absolute(key, stated[key], [here, folder]) for key in FILE_KEYS if key in stated
    }
    return other_tools.load(folder, {**stated, **named})


def _refuse_named_files(path: Path, stated: Mapping[str, Any]) -> None:
    if key := min(stated.keys() & FILE_KEYS, default=None):
        raise InvalidArgument(
            f"--{key} is for another tool's problem, and {path} names its own files. Leave it out."
        )


def loader_for(folder: Path) -> Loader | None:
    for kind in FORMATS if os.path.isdir(folder) else ():
        if mark := kind.recognise(folder):
            return partial(kind.load, mark)
    return None


def problems_in(folder: Path) -> dict[str, Loader]:
    readable = (each for each in sorted(folder.glob("*")) if os.access(each, os.R_OK | os.X_OK))
    return {each.name: loader for each in readable if (loader := loader_for(each))}
