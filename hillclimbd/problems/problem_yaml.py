"""Loading a problem from its `problem.yaml`."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, field_validator, model_validator

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.base import Count, Model, Names, PositiveCount, PositiveDuration, Word
from hillclimbd.model.documents import decode, parse_mapping
from hillclimbd.model.problem import Brief, Problem, UnitTests
from hillclimbd.model.validation import validate

_MAX_TEXT_BYTES = 1 << 20

# Keys of the format that this release does not act on. They draw a warning.
_IGNORED_KEYS = (
    *("baseline_files", "chart_baselines", "interface", "landscape", "fingerprint", "plot"),
    *("surface_metrics", "solution_kind", "written_by", "score_function", "time_budget_s"),
)
# The runner keeps files of these names beside a solution.
_RESERVED_NAMES = ("problem", "data", "trials", "prompt.md", "notes.md", "params.json")

_Command = str | Annotated[list[Word], Field(min_length=1)]


class _Evaluation(Model):
    n_replicates: PositiveCount = Field(default=1, le=1000)
    min_improvement: float = Field(default=0, ge=0)
    noise_k: float = Field(default=0, ge=0, le=1000)
    racing: bool = False
    isolation: Literal["cores", "machine"] = "cores"
    on_disturbance: Literal["flag", "retry"] = "flag"
    confirm_replicates: Count = Field(default=6, le=1000)

    @field_validator("confirm_replicates")
    @classmethod
    def _enough_for_an_interval(cls, count: int) -> int:
        if count == 1:
            raise ValueError("should be 0, to confirm nothing, or 2 or more")
        return count


class _UnitTests(Model):
    root: str
    command: _Command


class _Report(Model):
    enabled: bool = True


class _ProblemFile(Model):
    problem_id: str | None = Field(default=None, coerce_numbers_to_str=True)
    metric: str = Field(min_length=1)
    higher_is_better: bool
    description: str = "description.md"
    contract: str | None = None
    verifier: str = "verifier.sh"
    solution: Names = Field(default_factory=lambda: ["solution.py"], min_length=1, max_length=64)
    run: _Command | None = None
    score: _Command | None = None
    private: Names = Field(default_factory=list)
    holdout: bool = False
    holdout_inputs: Names = Field(default_factory=list)
    unit_tests: _UnitTests | None = None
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

    @field_validator("output_artifacts", "solution")
    @classmethod
    def _plain_names(cls, names: list[str]) -> list[str]:
        for name in names:
            if "/" in name or name in ("", ".", ".."):
                raise ValueError(f"{name!r} should be a plain file name, without a folder")
        return names

    @model_validator(mode="after")
    def _keys_fit_together(self) -> "_ProblemFile":
        for key in "run", "private", "holdout_inputs":
            if getattr(self, key) and not self.score:
                raise ValueError(f"{key} needs score, which makes the problem a two-step one")
        if self.holdout_inputs and not self.holdout:
            raise ValueError("holdout_inputs needs holdout: true")
        if self.score and not self.run and not self.solution[0].endswith(".py"):
            raise ValueError(f"run is needed, to say how {self.solution[0]} is built and started")
        if taken := set(self.solution) & set(_RESERVED_NAMES):
            raise ValueError(f"solution cannot name {taken.pop()}, which hillclimbd uses itself")
        return self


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
    files = _Files(path, folder)
    contract = stated.contract or ("contract.md" if (folder / "contract.md").is_file() else None)
    data = folder / (stated.data_dir or "data")
    if stated.data_dir and not data.is_dir():
        raise InvalidArgument(f"{path}: data_dir names {data}, which is not a folder. Correct it.")
    brief = Brief(
        description=files.text("description", stated.description),
        contract=files.text("contract", contract) if contract else "",
    )
    layer = {"concurrency": stated.concurrency}
    problem = _problem(stated, files)
    return Loaded(
        problem, brief, folder, data.resolve() if data.is_dir() else None, layer, warnings
    )


@dataclass(frozen=True)
class _Files:
    """Checks the files that a problem names."""

    source: Path
    folder: Path

    def inside(self, key: str, name: str, exists: Callable[[Path], bool] = Path.is_file) -> str:
        relative = os.path.relpath(self.folder / name, self.folder)
        if not exists(self.folder / relative):
            raise InvalidArgument(f"{self.source}: {key} names {name}, which is not there. Add it.")
        if Path(relative).parts[:1] == ("..",):
            raise InvalidArgument(
                f"{self.source}: {key} names {name}, outside the problem's folder. Link to it from"
                " there."
            )
        return relative

    def text(self, key: str, name: str) -> str:
        return decode(read_small(self.folder / self.inside(key, name)))

    def hidden(self, key: str, names: list[str]) -> list[str]:
        paths = [(self.folder / name).resolve() for name in names]
        for path in paths:
            if not path.exists() or self.folder.is_relative_to(path):
                fault = "holds the whole problem" if path.exists() else "is not there"
                raise InvalidArgument(f"{self.source}: {key} names {path}, which {fault}. Mend it.")
        return list(map(str, paths))

    def command(self, key: str, stated: str | list[str], solution: list[str]) -> list[str]:
        """Words that name the problem's files are made to name those of its snapshot."""

        def placed(word: str) -> str:
            ours = word not in solution and not os.path.isabs(word)
            is_file = ours and os.path.isfile(self.folder / word)
            return f"{{problem}}/{self.inside(key, word)}" if is_file else word

        words = [self.inside(key, stated)] if isinstance(stated, str) else stated
        return [*["{python}"] * words[0].endswith(".py"), *map(placed, words)]


def _problem(stated: _ProblemFile, files: _Files) -> Problem:
    baseline, solution = stated.baseline, stated.solution
    if baseline is None and "solution" in stated.model_fields_set:
        baseline = "." if all((files.folder / name).is_file() for name in solution) else None
    if isinstance(baseline, str):
        baseline = files.inside("baseline", baseline, Path.exists)
    tests = None
    if stated.unit_tests:
        tests = UnitTests(
            root=files.inside("unit_tests.root", stated.unit_tests.root, Path.is_dir),
            command=files.command("unit_tests.command", stated.unit_tests.command, solution),
        )
    run = stated.run or ["{python}", "{solution}"]
    return Problem(
        id=stated.problem_id or files.folder.name,
        metric=stated.metric,
        higher_is_better=stated.higher_is_better,
        solution=list(dict.fromkeys(solution)),
        verifier=None if stated.score else files.inside("verifier", stated.verifier),
        run=files.command("run", run, solution) if stated.score else None,
        score=files.command("score", stated.score, solution) if stated.score else None,
        unit_tests=tests,
        holdout=stated.holdout,
        private=files.hidden("private", stated.private),
        holdout_inputs=files.hidden("holdout_inputs", stated.holdout_inputs),
        baseline_file=baseline if isinstance(baseline, str) else None,
        baseline_score=baseline if isinstance(baseline, float) else None,
        requirements=stated.requirements and files.inside("requirements", stated.requirements),
        output_artifacts=stated.output_artifacts,
        time_limit_s=stated.time_limit_s,
        allow_network=stated.allow_internet_during_solution,
        report_in_prompts=stated.report.enabled,
        **dict(stated.evaluation),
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
    ignored = [key for key in _IGNORED_KEYS if document.pop(key, None)]
    return [f"{path}: {key} has no effect in this release." for key in ignored]
