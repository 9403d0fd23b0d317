"""Loading a problem from its `problem.yaml`."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field, field_validator

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.base import Model, Names, PositiveCount, PositiveDuration
from hillclimbd.model.documents import decode, parse_mapping
from hillclimbd.model.problem import Brief, Problem
from hillclimbd.model.validation import validate

_MAX_TEXT_BYTES = 1 << 20

# Keys of the format that this release does not act on. Without the first kind a score would mean
# something else, so those are refused. The second kind draws a warning.
_REFUSED_KEYS = ("score", "run", "private", "holdout_inputs", "unit_tests")
_IGNORED_KEYS = (
    *("holdout", "baseline_files", "chart_baselines", "interface", "landscape", "fingerprint"),
    *("plot", "surface_metrics", "solution_kind", "written_by", "score_function", "time_budget_s"),
    *("evaluation.min_improvement", "evaluation.noise_k"),
)


class _Evaluation(Model):
    n_replicates: PositiveCount = Field(default=1, le=1000)


class _Report(Model):
    enabled: bool = True


class _ProblemFile(Model):
    problem_id: str | None = Field(default=None, coerce_numbers_to_str=True)
    metric: str = Field(min_length=1)
    higher_is_better: bool
    description: str = "description.md"
    contract: str | None = None
    verifier: str = "verifier.sh"
    baseline: Any = None
    requirements: str | None = None
    data_dir: str | None = None
    output_artifacts: Names = Field(default_factory=lambda: ["submission.csv"])
    time_limit_s: PositiveDuration | None = None
    allow_internet_during_solution: bool = Field(
        default=False,
        validation_alias=AliasChoices("allow_internet_during_solution", "allow_network"),
    )
    evaluation: _Evaluation = _Evaluation()
    report: _Report = _Report()
    concurrency: dict[str, Any] = Field(default_factory=dict)

    @field_validator("baseline")
    @classmethod
    def _file_or_score(cls, value: object) -> str | float:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError("should be a file name or a score")
        try:
            score = float(value)
        except (ValueError, OverflowError):
            return str(value)
        if not math.isfinite(score):
            raise ValueError("should be a finite score")
        return score

    @field_validator("output_artifacts")
    @classmethod
    def _plain_names(cls, names: list[str]) -> list[str]:
        for name in names:
            if "/" in name or name in ("", ".", ".."):
                raise ValueError(f"{name!r} should be a plain file name, without a folder")
        return names


@dataclass(frozen=True)
class Loaded:
    problem: Problem
    brief: Brief
    folder: Path
    # What the `data` link points to, if not the problem's folder.
    data: Path | None
    # The problem's own layer of run settings.
    settings: dict[str, Any]
    warnings: list[str]


def load(path: Path) -> Loaded:
    folder = path.parent.resolve()
    document = parse_mapping(read_small(path), str(path))
    warnings = _set_aside(document, path)
    stated = validate(_ProblemFile, {k: v for k, v in document.items() if v is not None}, str(path))

    def inside(key: str, name: str) -> str:
        relative = os.path.relpath(folder / name, folder)
        if not (folder / relative).is_file():
            raise InvalidArgument(f"{path}: {key} names {name}, which is not a file there. Add it.")
        if relative.startswith("../"):
            raise InvalidArgument(
                f"{path}: {key} names {name}, outside the problem's folder. Link to it from there."
            )
        return relative

    def text(key: str, name: str) -> str:
        return decode(read_small(folder / inside(key, name)))

    contract = stated.contract or ("contract.md" if (folder / "contract.md").is_file() else None)
    data = folder / (stated.data_dir or "data")
    if stated.data_dir and not data.is_dir():
        raise InvalidArgument(f"{path}: data_dir names {data}, which is not a folder. Correct it.")
    baseline = stated.baseline
    problem = Problem(
        id=stated.problem_id or folder.name,
        metric=stated.metric,
        higher_is_better=stated.higher_is_better,
        verifier=inside("verifier", stated.verifier),
        baseline_file=inside("baseline", baseline) if isinstance(baseline, str) else None,
        baseline_score=baseline if isinstance(baseline, float) else None,
        requirements=inside("requirements", stated.requirements) if stated.requirements else None,
        output_artifacts=stated.output_artifacts,
        n_replicates=stated.evaluation.n_replicates,
        time_limit_s=stated.time_limit_s,
        allow_network=stated.allow_internet_during_solution,
        report_in_prompts=stated.report.enabled,
    )
    brief = Brief(
        description=text("description", stated.description),
        contract=text("contract", contract) if contract else "",
    )
    layer = {"concurrency": stated.concurrency}
    return Loaded(
        problem, brief, folder, data.resolve() if data.is_dir() else None, layer, warnings
    )


def read_small(path: Path) -> bytes:
    """Read a file that a person wrote."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidArgument(f"{path} is not a regular file. Replace it with one.")
        with path.open("rb") as file:
            raw = file.read(_MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > _MAX_TEXT_BYTES:
        raise InvalidArgument(f"{path} is over the limit of {_MAX_TEXT_BYTES} bytes. Shorten it.")
    return raw


def _set_aside(document: dict[str, Any], path: Path) -> list[str]:
    """Take the keys that `_ProblemFile` lacks out of the document, and return warnings of them."""
    if "higher_is_better" not in document and isinstance(document.get("lower_is_better"), bool):
        document["higher_is_better"] = not document.pop("lower_is_better")
    for key in _REFUSED_KEYS:
        if document.pop(key, None):
            raise InvalidArgument(
                f"{path}: this release cannot honour {key}. Run and score the solution in the"
                " verifier instead."
            )
    warnings = []
    for key in _IGNORED_KEYS:
        block, _, name = key.rpartition(".")
        holder = document.get(block) if block else document
        if isinstance(holder, dict) and holder.pop(name, None):
            warnings.append(f"{path}: {key} has no effect in this release.")
    return warnings
