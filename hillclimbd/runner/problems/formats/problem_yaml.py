"""Problems with a `problem.yaml`: our own format, which includes that of hillclimb 0.8.2."""

import difflib
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.solution_files import RESERVED_NAMES, SolutionFiles, is_glob
from hillclimbd.model.base import Model, Names, Word
from hillclimbd.model.metrics import FurtherObjective, Limit, Limits, Objectives
from hillclimbd.model.problem import Problem, ProblemText, UnitTests
from hillclimbd.model.validation import dotted_keys, validate, without_blanks
from hillclimbd.runner.problems.formats.base import DEFAULT_PACKAGES, Format, LoadedProblem, Scoring
from hillclimbd.runner.problems.formats.named_files import NamedFiles
from hillclimbd.runner.problems.reach import levels_above
from hillclimbd.runner.problems.reading import read_mapping
from hillclimbd.strategies import SettingsWithStrategies

PROBLEM_FILE = "problem.yaml"
STATED_BASELINE = "stated baseline"

_UNSUPPORTED = {
    "landscape": "no view draws a landscape",
    "surface_metrics": "no view draws a landscape",
    "fingerprint": "no view compares solutions by their fingerprints",
    "time_budget_s": "give --budget instead",
    "env": "it is a run setting, so give --env instead",
}

_Command = str | Annotated[list[Word], Field(min_length=1)]


class _UnitTests(Model):
    root: str
    command: _Command


class _Inverse(Model):
    lower_is_better: bool


class _ProblemFile(Scoring):
    problem_id: str | None = Field(default=None, coerce_numbers_to_str=True)
    description: str = "description.md"
    contract: str | None = None
    verifier: str = "verifier.sh"
    solution: Names = Field(default_factory=lambda: ["solution.py"], min_length=1, max_length=64)
    run: _Command | None = None
    score: _Command | None = None
    private: Names = Field(default_factory=list)
    hidden_from_agents: Names = Field(default_factory=list)
    holdout: bool = False
    holdout_inputs: Names = Field(default_factory=list)
    unit_tests: _UnitTests | None = None
    baseline: Any = None
    baseline_files: dict[Word, Word] = Field(default_factory=dict)
    chart_baselines: dict[Word, float] = Field(default_factory=dict, max_length=100)
    interface: str | None = None
    plot: str | None = None
    requirements: str | None = None
    data_dir: str | None = None
    output_artifacts: Names = Field(default_factory=lambda: ["submission.csv"])
    solution_kind: Literal["program"] = "program"
    # These say where a generated file came from.
    written_by: Any = None
    score_function: Any = None
    concurrency: dict[str, Any] = Field(default_factory=dict)
    require: Limits = Field(default_factory=list)
    objectives: Objectives = Field(default_factory=list)

    @field_validator("baseline")
    @classmethod
    def _file_or_score(cls, value: object) -> str | float | None:
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError("should be a file name or a score")
        try:
            score = float(value)
        except (ValueError, OverflowError):
            return str(value)
        if not math.isfinite(score):
            raise ValueError("should be a finite score")
        return score

    @field_validator("output_artifacts", "baseline_files")
    @classmethod
    def _plain_names(cls, names: Iterable[str]) -> Iterable[str]:
        for name in names:
            if "/" in name or name in ("", ".", ".."):
                raise ValueError(f"{name!r} should be a plain file name, without a folder")
        return names

    @field_validator("solution")
    @classmethod
    def _relative_paths(cls, stated: list[str]) -> list[str]:
        paths = [Path(f"{each}**" if each.endswith("/") else each) for each in stated]
        for path in paths:
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"{str(path)!r} should be a path inside the solution's folder")
        if is_glob(str(paths[0])):
            raise ValueError(f"should begin with the one file that is run, not with {stated[0]!r}")
        return list(dict.fromkeys(map(str, paths)))

    @model_validator(mode="after")
    def _keys_fit_together(self) -> "_ProblemFile":
        for key in "run", "private", "holdout_inputs":
            if getattr(self, key) and not self.score:
                raise ValueError(f"{key} needs score, which makes the problem a two-step one")
        if self.hidden_from_agents and self.score:
            raise ValueError("hidden_from_agents is for a verifier; with score, use private")
        if self.holdout_inputs and not self.holdout:
            raise ValueError("holdout_inputs needs holdout: true")
        if self.score and not self.run and not self.solution[0].endswith(".py"):
            raise ValueError(f"run is needed, to say how {self.solution[0]} is built and started")
        if self.baseline_files and not self.solution[0].endswith(".py"):
            raise ValueError("baseline_files goes only with a solution in Python")
        for key in "solution", "baseline_files":
            if taken := {each.split("/")[0] for each in getattr(self, key)} & {*RESERVED_NAMES}:
                raise ValueError(f"{key} cannot name {taken.pop()}, which hillclimbd uses itself")
        return self


def recognise(folder: Path) -> Path | None:
    return next(filter(Path.is_file, [folder / PROBLEM_FILE, folder / "problem.yml"]), None)


def load(path: Path, scoring: Mapping[str, Any]) -> LoadedProblem:
    if scoring:
        key, value = next(iter(scoring.items()))
        key += f".{next(iter(value))}" if isinstance(value, dict) and value else ""
        raise InvalidArgument(f"{key} belongs to the problem alone. Set it in {path}.")
    document = read_mapping(path)
    warnings = _drop_unknown_keys(document, path)
    stated = validate(_ProblemFile, without_blanks(_ProblemFile, document), str(path))
    files = NamedFiles(path, path.parent.resolve())
    contract = stated.contract or files.stated_or_present("contract", None, "contract.md")
    data = files.folder / (stated.data_dir or "data")
    if stated.data_dir and not data.is_dir():
        raise InvalidArgument(f"{path}: data_dir names {data}, which is not a folder. Correct it.")
    brief = ProblemText(
        description=files.text("description", stated.description),
        contract=files.text("contract", contract) if contract else "",
    )
    return LoadedProblem(
        problem=_problem(stated, files),
        brief=brief,
        folder=files.folder,
        data=data.resolve() if data.is_dir() else None,
        settings={"concurrency": stated.concurrency},
        settings_file=path,
        warnings=warnings,
    )


def _problem(stated: _ProblemFile, files: NamedFiles) -> Problem:
    solution, tests = stated.solution, None
    if stated.unit_tests:
        tests = UnitTests(
            root=files.inside("unit_tests.root", stated.unit_tests.root, os.path.isdir),
            command=files.command("unit_tests.command", stated.unit_tests.command, solution),
        )
    run = stated.run or ["{python}", "{solution}"]
    return Problem(
        id=stated.problem_id or files.folder.name,
        solution=solution,
        limits=list(map(Limit.parse, stated.require)),
        objectives=list(map(FurtherObjective.parse, stated.objectives)),
        verifier=None if stated.score else files.command("verifier", stated.verifier, []),
        levels_above=levels_above(files.folder),
        run=files.command("run", run, SolutionFiles(solution)) if stated.score else None,
        score=files.command("score", stated.score, solution) if stated.score else None,
        unit_tests=tests,
        holdout=stated.holdout,
        private=files.hidden("private", stated.private)
        + files.hidden("hidden_from_agents", stated.hidden_from_agents),
        holdout_inputs=files.hidden("holdout_inputs", stated.holdout_inputs),
        interface=files.stated_or_present("interface", stated.interface, "interface.py"),
        plot=files.stated_or_present("plot", stated.plot, "plot.py"),
        requirements=stated.requirements and files.inside("requirements", stated.requirements),
        packages=[] if stated.requirements else DEFAULT_PACKAGES,
        output_artifacts=stated.output_artifacts,
        **_baseline(stated, files),
        **stated.problem_fields(),
    )


def _baseline(stated: _ProblemFile, files: NamedFiles) -> dict[str, Any]:
    baseline, lines = stated.baseline, stated.chart_baselines
    if baseline is None and "solution" in stated.model_fields_set:
        required = [files.folder / name for name in SolutionFiles(stated.solution).required]
        if folder := next(filter(Path.is_dir, required), None):
            raise InvalidArgument(f"{files.source}: solution names the folder {folder}. Add a /.")
        baseline = "." if all(map(Path.is_file, required)) else None
    if isinstance(baseline, str):
        baseline = files.anywhere("baseline", baseline, os.path.exists)
    elif baseline is not None:
        lines = {STATED_BASELINE: baseline} | lines
        if stated.baseline_files:  # Those are measured instead, and so can be built on.
            baseline = None
    return {
        "baseline_file": baseline if isinstance(baseline, str) else None,
        "baseline_score": baseline if isinstance(baseline, float) else None,
        "baseline_files": {
            name: files.inside("baseline_files", source)
            for name, source in stated.baseline_files.items()
        },
        "chart_baselines": lines,
    }


def _drop_unknown_keys(document: dict[str, Any], path: Path) -> list[str]:
    """Remove the keys that `_ProblemFile` lacks, and return a warning for each."""
    if "kind" in document:
        raise InvalidArgument(f"{path}: kind is not a key. Remove it, and name a verifier.")
    if document.get("solution_kind") == "climber":
        raise InvalidArgument(
            f"{path}: solution_kind: climber needs hillclimb's own engine. Only programs are"
            " searched here."
        )
    if (inverse := document.pop("lower_is_better", None)) is not None:
        higher = not validate(_Inverse, {"lower_is_better": inverse}, str(path)).lower_is_better
        if document.setdefault("higher_is_better", higher) is (not higher):
            raise InvalidArgument(
                f"{path}: lower_is_better contradicts higher_is_better. Keep one."
            )
    unsupported = _UNSUPPORTED | dict.fromkeys(
        filter(_is_metadata, document), "it is not a key of ours"
    )
    if document.get("score"):
        unsupported["verifier"] = "score makes the problem a two-step one"
    return [
        f"{path}: {key} has no effect: {reason}."
        for key, reason in unsupported.items()
        if document.pop(key, None) is not None
    ]


def _is_metadata(key: str) -> bool:
    """Such as `author`. A key that resembles a problem's key or a run setting is a typo."""
    known = [*dotted_keys(_ProblemFile), *dotted_keys(SettingsWithStrategies), "allow_network"]
    return not difflib.get_close_matches(
        key, [each.rpartition(".")[2] for each in known], cutoff=0.7
    )


FORMAT = Format(PROBLEM_FILE, recognise, load)
