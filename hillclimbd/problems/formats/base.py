"""What every format's loader yields, and the keys that all formats share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, Field, field_validator

from hillclimbd.model.base import Count, Model, PositiveCount, PositiveDuration
from hillclimbd.model.problem import MAX_REPLICATES, Brief, Problem

# For a problem that names no requirements.
USUAL_PACKAGES = ["numpy", "pandas", "scikit-learn", "scipy"]


@dataclass(frozen=True)
class Loaded:
    problem: Problem
    brief: Brief
    folder: Path
    # What the `data` link points to, if not the problem's folder.
    data: Path | None = None
    # The problem's own layer of run settings, and the file that it comes from.
    settings: dict[str, Any] = field(default_factory=dict)
    settings_file: Path | None = None
    warnings: list[str] = field(default_factory=list)


class Evaluation(Model):
    n_replicates: PositiveCount = Field(default=1, le=MAX_REPLICATES)
    min_improvement: float = Field(default=0, ge=0)
    noise_k: float = Field(default=0, ge=0, le=1000)
    racing: bool = False
    isolation: Literal["cores", "machine"] = "cores"
    on_disturbance: Literal["flag", "retry"] = "flag"
    confirm_replicates: Count = Field(default=6, le=MAX_REPLICATES)

    @field_validator("confirm_replicates")
    @classmethod
    def _enough_for_an_interval(cls, count: int) -> int:
        if count == 1:
            raise ValueError("should be 0, to confirm nothing, or 2 or more")
        return count


class _Report(Model):
    enabled: bool = True


class Scoring(Model):
    """These stand in `problem.yaml`. A problem in another format takes them from `--set`."""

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
