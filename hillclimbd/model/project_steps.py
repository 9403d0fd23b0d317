"""Calls about the files of a project. The daemon forwards them to the caller's runner."""

from typing import Any

from pydantic import Field

from hillclimbd.model.base import Model
from hillclimbd.model.rpc_calls import Call, InProject


class ProblemSummary(Model):
    name: str
    path: str
    bundled: bool
    # It is for `optimize`, once `problem get` has made a repository of it.
    repository: bool = False
    metric: str | None = None
    higher_is_better: bool | None = None
    # The best of its `chart_baselines`.
    best_known: float | None = None
    # Why it cannot be loaded.
    error: str | None = None


class Problems(Model):
    problems: list[ProblemSummary]


class ListProblems(InProject, Call[Problems]):
    method = "problem.list"


class Choices(Model):
    agent: list[str]
    strategy: list[str]


class ListChoices(Call[Choices]):
    method = "choices"


class ProblemFiles(Model):
    # The folder that the client writes them to.
    folder: str
    files: dict[str, str]
    repository: bool


class FetchProblem(InProject, Call[ProblemFiles]):
    """Return the text of a bundled problem, or with `new` that of a small example."""

    method = "problem.files"
    name: str = Field(min_length=1, max_length=200)
    new: bool = False


class Templates(Model):
    files: dict[str, str]


class FetchTemplates(Call[Templates]):
    method = "prompt.files"


class SuiteEntry(Model):
    problem: str
    name: str | None
    settings: dict[str, Any]
    seeds: list[str]


class Suite(Model):
    # Empty if the file is not a suite.
    entries: list[SuiteEntry]
    warnings: list[str]


class ReadSuite(InProject, Call[Suite]):
    method = "suite"
    file: str = Field(min_length=1)
