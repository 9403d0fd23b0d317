"""What the formats of other tools share: a first program, and an evaluator behind an adapter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.problem import Brief, Problem
from hillclimbd.model.settings import merge
from hillclimbd.model.validation import validate
from hillclimbd.problems.formats.base import USUAL_PACKAGES, Scoring
from hillclimbd.problems.reading import read_text

_NOT_PROGRAMS = frozenset({".bak", ".orig", ".pyc", ".swp", ".o", ".md", ".txt", ".json", ".ipynb"})
_DESCRIPTIONS = ("description.md", "problem_description.md", "README.md")
_MAX_DESCRIPTION_CHARACTERS = 20_000
_IMPORTS_NUMPY = re.compile(r"^\s*(import|from)\s+numpy\b", re.MULTILINE)


def programs_named(stem: str, folder: Path) -> list[Path]:
    found = (path for path in folder.glob(f"{stem}.*") if path.stem == stem and path.is_file())
    return sorted(p for p in found if p.suffix not in _NOT_PROGRAMS and not p.name.endswith("~"))


def first_program(stem: str, folder: Path) -> Path:
    first, *others = programs_named(stem, folder)
    if others:
        raise InvalidArgument(
            f"{folder} has both {first.name} and {others[0].name}, so it is unclear which to"
            " evolve. Rename one."
        )
    return first


def python_sources(folder: Path) -> str:
    return "\n".join(read_text(path) for path in sorted(folder.glob("*.py")) if _is_source(path))


def _is_source(path: Path) -> bool:
    """Generated tables of data may be larger, and say nothing about the contract."""
    return path.is_file() and path.stat().st_size < 1 << 20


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
        # Those tools install NumPy themselves, so their problems seldom ask for it.
        if "numpy" not in packages and _IMPORTS_NUMPY.search(python_sources(folder)):
            packages = [*packages, "numpy"]
        command = ["{python}", "-m", f"hillclimb._adapters.{adapter}"]
        command += [f"{{problem}}/{self.evaluator.name}", *options]
        command += [f"--metric={checked.metric}"] if "metric" in scoring else []
        return Problem(
            id=folder.name,
            solution=[self._solution],
            verifier=command,
            baseline_file=self.program.name,
            requirements="requirements.txt" if listed else None,
            packages=packages,
            **particulars,
            **checked.problem_fields(),
        )

    def brief(self) -> Brief:
        found = filter(Path.is_file, (self.evaluator.with_name(name) for name in _DESCRIPTIONS))
        written = self.description or next(map(read_text, found), "")[:_MAX_DESCRIPTION_CHARACTERS]
        return Brief(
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
