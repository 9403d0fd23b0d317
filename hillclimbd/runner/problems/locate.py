"""Finding the problem that a user named."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimbd.model.validation import did_you_mean
from hillclimbd.runner.problems.formats import FORMATS, openevolve, problem_yaml
from hillclimbd.runner.problems.formats.base import LoadedProblem
from hillclimbd.runner.problems.reading import read_mapping

CATALOG = Path(__file__).parent / "catalog"
EXAMPLE_REPOSITORY = "close-pairs"

Loader = Callable[[Mapping[str, Any]], LoadedProblem]


def locate(target: str, folder: Path, problems_dir: Path) -> Loader:
    """`target` is a path from `folder`, a name under `problems_dir`, or a bundled name."""
    if "://" in target:
        raise InvalidArgument(
            f"{target} names a provider of problems, and hillclimbd has none. Put the problem in a"
            " folder, and name that."
        )
    named = folder / target
    if os.path.isfile(named) and named.suffix in (".yaml", ".yml"):
        return _loader_for_file(named)
    places = [named, problems_dir / target, CATALOG / target]
    if loader := next(filter(None, map(loader_for, places)), None):
        return loader
    if existing := next(filter(os.path.exists, places), None):
        if existing == CATALOG / EXAMPLE_REPOSITORY or (existing / ".git").exists():
            get = f"`hillclimb problem get {target}`, and then " * existing.is_relative_to(CATALOG)
            raise NotFound(f"{existing} is a repository. Use {get}`hillclimb optimize`.")
        layouts = "; or with ".join(dict.fromkeys(each.files for each in FORMATS))
        raise NotFound(
            f"{existing} is not a problem. That is a folder with {layouts}."
            " `hillclimb problem new NAME` writes one."
        )
    bundled = list(problems_in(CATALOG))
    hint = did_you_mean(target, [*problems_in(problems_dir), *bundled])
    raise NotFound(
        f"There is no problem {target!r} here, under {problems_dir} or in the catalog."
        + (hint or f" The catalog has: {', '.join(bundled)}.")
    )


def _loader_for_file(path: Path) -> Loader:
    keys = read_mapping(path).keys()
    if "metric" not in keys and (evaluator := openevolve.recognise(path.parent)):
        return partial(openevolve.load, evaluator, chosen=path.resolve())
    if "metric" not in keys and keys & {"problems", "target"}:
        raise InvalidArgument(
            f"{path} is a suite, which only `hillclimb submit` takes. Name a problem."
        )
    return partial(problem_yaml.load, path)


def loader_for(folder: Path) -> Loader | None:
    for kind in FORMATS if os.path.isdir(folder) else ():
        if mark := kind.recognise(folder):
            return partial(kind.load, mark)
    return None


def problems_in(folder: Path) -> dict[str, Loader]:
    readable = (each for each in sorted(folder.glob("*")) if os.access(each, os.R_OK | os.X_OK))
    return {each.name: loader for each in readable if (loader := loader_for(each))}
