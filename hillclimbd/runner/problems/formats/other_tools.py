"""What the formats of other tools share: a first program, and an evaluator behind an adapter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.settings import merge
from hillclimbd.model.validation import validate
from hillclimbd.runner.problems.formats.base import USUAL_PACKAGES, Scoring
from hillclimbd.runner.problems.reading import levels_above, read_text, scripts_in

_LEFTOVERS = (".bak", ".orig", ".pyc", ".swp", ".o", "~")
# These are the program only if there is no other, as when a prompt is evolved.
_DOCUMENTS = (".md", ".txt", ".json", ".ipynb")
_DESCRIPTIONS = ("description.md", "problem_description.md", "README.md")
_MAX_DESCRIPTION_CHARACTERS = 20_000
# Those tools install these themselves, so their problems seldom ask for them.
_TAKEN_FOR_GRANTED = {
    "numpy": "numpy",
    "yaml": "pyyaml",
    "tqdm": "tqdm",
    "cloudpickle": "cloudpickle",
}
_IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE)


def programs_named(stem: str, folder: Path) -> list[Path]:
    named = (path for path in sorted(folder.glob(f"{stem}.*")) if path.stem == stem)
    found = [path for path in named if path.is_file() and not path.name.endswith(_LEFTOVERS)]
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
    return [package for module, package in _TAKEN_FOR_GRANTED.items() if module in imported]


@dataclass(frozen=True)
class Foreign:
    program: Path
    evaluator: Path
    # The module of `hillclimb._adapters` that runs the evaluator, and its options.
    adapter: list[str]
    # The keys of `Scoring` as the other tool has them.
    usual: dict[str, Any]
    description: str | None = None
    packages: list[str] = field(default_factory=list)

    def problem(self, scoring: Mapping[str, Any], **particulars: Any) -> Problem:
        folder, (adapter, *options) = self.evaluator.parent, self.adapter
        stated = merge({"higher_is_better": True} | self.usual, scoring)
        checked = validate(Scoring, stated, "the command line")
        listed = (folder / "requirements.txt").is_file()
        packages = self.packages or ([] if listed else USUAL_PACKAGES)
        packages = list(dict.fromkeys([*packages, *_unlisted_packages(folder)]))
        above = levels_above(folder)
        command = ["{python}", "-m", f"hillclimb._adapters.{adapter}"]
        command += [f"{{problem}}/{self.evaluator.name}", f"--above={above}", *options]
        command += [f"--metric={checked.metric}"] if "metric" in scoring else []
        return Problem(
            levels_above=above,
            adjustments=dict(scoring),
            id=folder.name,
            solution=[self._solution],
            verifier=command,
            baseline_file=self.program.name,
            requirements="requirements.txt" if listed else None,
            packages=packages,
            **particulars,
            **checked.problem_fields(),
        )

    def brief(self) -> ProblemText:
        found = filter(Path.is_file, (self.evaluator.with_name(name) for name in _DESCRIPTIONS))
        written = self.description or next(map(read_text, found), "")[:_MAX_DESCRIPTION_CHARACTERS]
        return ProblemText(
            description=written or "Improve the program, so that its evaluator scores it better.",
            contract=(
                f"`{self._solution}` takes the place of `problem/{self.program.name}`, and"
                f" `problem/{self.evaluator.name}` scores it. Keep the names and signatures that"
                " the evaluator uses."
            ),
        )

    @property
    def _solution(self) -> str:
        return f"solution{self.program.suffix}"
