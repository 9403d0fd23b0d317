"""Making a problem of an initial program, and an evaluator that an adapter runs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hillclimbd.model.layer_merging import merge
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.validation import validate
from hillclimbd.runner.problems.formats.base import DEFAULT_PACKAGES, LoadedProblem, Scoring
from hillclimbd.runner.problems.formats.layout import Layout
from hillclimbd.runner.problems.python_source import imported_modules
from hillclimbd.runner.problems.reach import levels_above
from hillclimbd.runner.problems.reading import read_text, scripts_in

_DESCRIPTIONS = ("description.md", "problem_description.md", "instructions.md", "README.md")
_MAX_DESCRIPTION_CHARACTERS = 20_000
_GIT = re.compile(r"""["']\.git["']|--show-toplevel""")
# Those tools install these themselves, so their problems seldom ask for them.
PREINSTALLED = {"numpy": "numpy", "yaml": "pyyaml", "tqdm": "tqdm", "cloudpickle": "cloudpickle"}


def python_sources(folder: Path) -> str:
    return scripts_in(folder, "*.py", "[!.]*/*.py", "[!.]*/*/*.py")


def load_with_adapter(
    files: Layout,
    adapter: list[str],
    defaults: dict[str, Any],
    scoring: Mapping[str, Any],
    description: str | None = None,
    packages: Sequence[str] = (),
    preinstalled: Mapping[str, str] = PREINSTALLED,
    **problem_fields: Any,
) -> LoadedProblem:
    """`adapter` is the module of `hillclimb._adapters` that runs the evaluator, and its options.

    `defaults` are the other tool's values for the keys of `Scoring`, which `scoring` overrides.
    """
    folder, solution, (module, *options) = files.folder, f"solution{files.program.suffix}", adapter
    evaluator, program = files.evaluator.relative_to(folder), os.path.relpath(files.program, folder)
    stated = merge({"higher_is_better": True} | defaults, scoring)
    checked = validate(Scoring, stated, "the command line")
    lists = Path("requirements.txt"), evaluator.with_name("requirements.txt")
    requirements = next((str(each) for each in lists if (folder / each).is_file()), None)
    packages = packages or ([] if requirements else DEFAULT_PACKAGES)
    imported = imported_modules(sources := python_sources(folder))
    unlisted = [package for name, package in preinstalled.items() if name in imported]
    above, depth = levels_above(folder, evaluator.parent), len(evaluator.parent.parts)
    command = ["{python}", "-m", f"hillclimb._adapters.{module}"]
    command += [f"{{problem}}/{evaluator}", f"--above={above}", *options]
    command += [f"--depth={depth}"] if depth else []
    command += ["--repository"] if os.path.lexists(folder / ".git") and _GIT.search(sources) else []
    command += [f"--metric={checked.metric}"] if "metric" in scoring else []
    problem = Problem(
        levels_above=above,
        id=folder.name,
        solution=[solution],
        verifier=command,
        baseline_file=program,
        requirements=requirements,
        packages=list(dict.fromkeys([*packages, *unlisted])),
        **problem_fields,
        **checked.problem_fields(),
    )
    found = filter(Path.is_file, (folder / name for name in _DESCRIPTIONS))
    description = description or next(map(read_text, found), "")[:_MAX_DESCRIPTION_CHARACTERS]
    replaced = "the initial program" if program.startswith("../") else f"`problem/{program}`"
    brief = ProblemText(
        description=description or "Improve the program, so that its evaluator scores it better.",
        contract=f"`{solution}` takes the place of {replaced}, and `problem/{evaluator}` scores it."
        " Keep the names and signatures that the evaluator uses.",
    )
    return LoadedProblem(problem, brief, folder)
