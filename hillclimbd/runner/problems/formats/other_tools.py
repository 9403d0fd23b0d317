"""Loading another tool's problem: an initial program, and an evaluator run by an adapter."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.settings import merge
from hillclimbd.model.validation import validate
from hillclimbd.runner.problems.formats.base import DEFAULT_PACKAGES, LoadedProblem, Scoring
from hillclimbd.runner.problems.reading import levels_above, read_text, scripts_in

_BYPRODUCTS = (".bak", ".orig", ".pyc", ".swp", ".o", "~")
# A file of these types is the program only if there is no other, as when a prompt is evolved.
_DOCUMENTS = (".md", ".txt", ".json", ".ipynb")
_DESCRIPTIONS = ("description.md", "problem_description.md", "README.md")
_MAX_DESCRIPTION_CHARACTERS = 20_000
# Those tools install these themselves, so their problems seldom ask for them.
_PREINSTALLED = {"numpy": "numpy", "yaml": "pyyaml", "tqdm": "tqdm", "cloudpickle": "cloudpickle"}
_IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE)


def programs_named(stem: str, folder: Path) -> list[Path]:
    named = (path for path in sorted(folder.glob(f"{stem}.*")) if path.stem == stem)
    found = [path for path in named if path.is_file() and not path.name.endswith(_BYPRODUCTS)]
    return [path for path in found if path.suffix not in _DOCUMENTS] or found


def first_program(stem: str, folder: Path) -> Path:
    first, *others = programs_named(stem, folder)
    if others:
        raise InvalidArgument(
            f"{folder} has both {first.name} and {others[0].name}, so it is unclear which to"
            " evolve. Rename one."
        )
    return first


def python_sources(folder: Path) -> str:
    return scripts_in(folder, "*.py", "[!.]*/*.py", "[!.]*/*/*.py")


def _unlisted_packages(folder: Path) -> list[str]:
    statements = map("".join, _IMPORT.findall(python_sources(folder)))
    imported = {word for statement in statements for word in re.findall(r"\w+", statement)}
    return [package for module, package in _PREINSTALLED.items() if module in imported]


def load_with_adapter(
    program: Path,
    evaluator: Path,
    adapter: list[str],
    defaults: dict[str, Any],
    scoring: Mapping[str, Any],
    description: str | None = None,
    packages: Sequence[str] = (),
    **problem_fields: Any,
) -> LoadedProblem:
    """`adapter` is the module of `hillclimb._adapters` that runs the evaluator, and its options.

    `defaults` are the other tool's values for the keys of `Scoring`, which `scoring` overrides.
    """
    folder, solution, (module, *options) = evaluator.parent, f"solution{program.suffix}", adapter
    stated = merge({"higher_is_better": True} | defaults, scoring)
    checked = validate(Scoring, stated, "the command line")
    listed = (folder / "requirements.txt").is_file()
    packages = packages or ([] if listed else DEFAULT_PACKAGES)
    above = levels_above(folder)
    command = ["{python}", "-m", f"hillclimb._adapters.{module}"]
    command += [f"{{problem}}/{evaluator.name}", f"--above={above}", *options]
    command += [f"--metric={checked.metric}"] if "metric" in scoring else []
    problem = Problem(
        levels_above=above,
        adjustments=dict(scoring),
        id=folder.name,
        solution=[solution],
        verifier=command,
        baseline_file=program.name,
        requirements="requirements.txt" if listed else None,
        packages=list(dict.fromkeys([*packages, *_unlisted_packages(folder)])),
        **problem_fields,
        **checked.problem_fields(),
    )
    found = filter(Path.is_file, (folder / name for name in _DESCRIPTIONS))
    description = description or next(map(read_text, found), "")[:_MAX_DESCRIPTION_CHARACTERS]
    brief = ProblemText(
        description=description or "Improve the program, so that its evaluator scores it better.",
        contract=f"`{solution}` takes the place of `problem/{program.name}`, and"
        f" `problem/{evaluator.name}` scores it. Keep the names and signatures that the evaluator"
        " uses.",
    )
    return LoadedProblem(problem, brief, folder)
