"""The interface of a problem format, and the keys that all formats share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from hillclimbd.model.base import Model, PositiveDuration
from hillclimbd.model.problem import Evaluation, Problem, ProblemText

# For a problem that names no requirements.
DEFAULT_PACKAGES = ["numpy", "pandas", "scikit-learn", "scipy"]
# With these, the command line names the files of another tool's problem.
FILE_KEYS = ("program", "evaluator", "config")


@dataclass(frozen=True)
class LoadedProblem:
    problem: Problem
    brief: ProblemText
    folder: Path
    # What the `data` link points to, if not the problem's folder.
    data: Path | None = None
    # The problem's own layer of run settings, and the file that it comes from.
    settings: dict[str, Any] = field(default_factory=dict)
    settings_file: Path | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Format:
    # What a folder in this format holds, for the error that a user gets when none fits.
    files: str
    # Given a folder, returns the path that marks it as a problem in this format, or None.
    recognise: Callable[[Path], Path | None]
    # Takes that path, and the keys of `Scoring` and `FILE_KEYS` that the command line sets.
    load: Callable[[Path, Mapping[str, Any]], LoadedProblem]


class _Report(Model):
    enabled: bool = True


class Scoring(Model):
    """Keys of `problem.yaml`. A problem in another format takes them from `--set`."""

    metric: str = Field(min_length=1, coerce_numbers_to_str=True)
    higher_is_better: bool
    time_limit_s: PositiveDuration | None = None
    allow_internet_during_solution: bool = Field(
        default=False,
        validation_alias=AliasChoices("allow_internet_during_solution", "allow_network"),
    )
    evaluation: Evaluation = Evaluation()
    report: _Report = _Report()

    def problem_fields(self) -> dict[str, Any]:
        return dict(self.evaluation) | {
            "metric": self.metric,
            "higher_is_better": self.higher_is_better,
            "time_limit_s": self.time_limit_s,
            "allow_network": self.allow_internet_during_solution,
            "report_in_prompts": self.report.enabled,
        }
