"""Finding the initial program and the evaluator of another tool's problem."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimb_client.protocol.wording import first_few
from hillclimbd.runner.problems.python_source import Source
from hillclimbd.runner.problems.reading import read_text, small_files

# OpenEvolve's and AlphaEvolve's names, and ShinkaEvolve's. Other files beside these do not matter.
_USUAL_PAIRS = {"evaluator.py": "initial_program", "evaluate.py": "initial"}
_PROGRAMS = ("initial_program", "initial", "init_program", "seed_program", "program")
_EVALUATOR = re.compile(r"(?!test_).*eval.*\.py")
_MARKER = re.compile(r"^\W*EVOLVE-BLOCK-START\W*$", re.MULTILINE)
_OUTPUTS = re.compile(r"\..*|__pycache__|runs|summit|best.*|results?(_.*)?|(openevolve_)?output.*")
_BYPRODUCTS = (".bak", ".orig", ".pyc", ".swp", ".o", "~")
# A file of these types is the program only if there is no other, as when a prompt is evolved.
_DOCUMENTS = (".md", ".txt", ".json", ".ipynb", ".yaml", ".yml")
_SHOWN_FILES = 4


@dataclass(frozen=True)
class Layout:
    # What is copied for a run. It holds the evaluator, whereas the other two are read only once.
    folder: Path
    program: Path
    evaluator: Path
    # These two only as the user names them.
    function: str | None
    config: Path | None

    @cached_property
    def source(self) -> Source:
        return Source(self.evaluator)

    def launch_script(self, word: str) -> Path | None:
        """Return the script that starts the other tool, which is known by having `word` in it."""
        if self.config and self.config.suffix == ".py":
            return self.config
        scripts = (each for each in self.scripts if word in read_text(each))
        return min(scripts, key=lambda each: not each.name.startswith("run_evo"), default=None)

    @cached_property
    def scripts(self) -> list[Path]:
        """The Python files at the top and beside the evaluator, other than the program."""
        folders = dict.fromkeys([self.folder, self.evaluator.parent])
        paths = (path for folder in folders for path in sorted(folder.glob("*.py")))
        return small_files(path for path in paths if path != self.program)


def absolute(key: str, stated: object, starts: list[Path]) -> str:
    """Resolve the value of `--program`, `--evaluator` or `--config`, which any start may hold."""
    name, function = _split(str(stated)) if key == "evaluator" else (str(stated), None)
    paths = (Path(os.path.realpath((each / name).parent), Path(name).name) for each in starts)
    found = list(dict.fromkeys(filter(os.path.isfile, paths))) if "\0" not in name else []
    if not found:
        places = " or in ".join(dict.fromkeys(map(os.path.normpath, starts)))
        raise NotFound(f"--{key} names {name}, which is not a file in {places}. Correct it.")
    if found[1:]:
        raise InvalidArgument(f"--{key} may mean {found[0]} or {found[1]}. Give the whole path.")
    return f"{found[0]}:{function}" if function else str(found[0])


def holds_a_problem(folder: Path) -> bool:
    return any(_evaluators(folder)) and any(_programs(folder, None))


def find(folder: Path, named: Mapping[str, Any]) -> Layout:
    """`named` holds what `absolute` returned."""
    stated, function = _split(named.get("evaluator", ""))
    evaluator = Path(stated) if stated else _only("evaluator", folder, _evaluators(folder))
    if evaluator.suffix != ".py":
        raise InvalidArgument(
            f"--evaluator names {evaluator}, which is not Python. To score with any program, write"
            " a problem.yaml, as `hillclimb problem new NAME` does."
        )
    program = named.get("program") or _only("program", folder, _programs(folder, evaluator))
    config = Path(named["config"]) if "config" in named else None
    top = folder if evaluator.is_relative_to(folder) else evaluator.parent
    return Layout(top, Path(program), evaluator, function, config)


def by_depth(folder: Path, pattern: str) -> Iterator[list[Path]]:
    """Yield the matching files at the top, and then those one folder down."""
    for found in folder.glob(pattern), folder.glob(f"*/{pattern}"):
        inputs = (p for p in found if not any(map(_OUTPUTS.fullmatch, p.relative_to(folder).parts)))
        yield sorted(p for p in inputs if os.path.isfile(p) and not p.name.endswith(_BYPRODUCTS))


def _split(evaluator: str) -> tuple[str, str | None]:
    file, colon, function = evaluator.rpartition(":")
    return (file, function) if colon and function.isidentifier() else (evaluator, None)


def _only(key: str, folder: Path, guesses: Iterable[list[Path]]) -> Path:
    """Return the one file of the first guess that has any."""
    found = next(filter(None, guesses), None)
    if not found:
        raise NotFound(f"No {key} was found in {folder}. Name it with --{key} FILE.")
    if found[1:]:
        names = [str(each.relative_to(folder)) for each in found]
        raise InvalidArgument(
            f"{folder} has {first_few(names, _SHOWN_FILES)}, so it is unclear which is the {key}."
            f" Name one with --{key} FILE."
        )
    return found[0]


def _evaluators(folder: Path) -> Iterator[list[Path]]:
    for name, stem in _USUAL_PAIRS.items():
        if os.path.isfile(folder / name) and next(_named(folder, [stem])):
            yield [folder / name]
    for found in by_depth(folder, "evaluat*.py"):
        yield [each for each in found if each.name in _USUAL_PAIRS]
    for found in by_depth(folder, "*.py"):
        yield [each for each in found if _EVALUATOR.fullmatch(each.name)]


def _programs(folder: Path, evaluator: Path | None) -> Iterator[list[Path]]:
    if evaluator and evaluator.name in _USUAL_PAIRS:
        yield next(_named(folder, [_USUAL_PAIRS[evaluator.name]]))
    yield from _named(folder, _PROGRAMS)
    for found in by_depth(folder, "*.*"):
        code = (each for each in found if each.suffix not in _DOCUMENTS and each != evaluator)
        yield [each for each in small_files(code) if _MARKER.search(read_text(each))]


def _named(folder: Path, stems: Iterable[str]) -> Iterator[list[Path]]:
    for found in by_depth(folder, "*.*"):
        named = [each for each in found if each.stem in stems]
        yield [each for each in named if each.suffix not in _DOCUMENTS] or named
