"""A problem, whatever format it was written in."""

from functools import lru_cache
from typing import Any, Literal

from pydantic import Field, field_validator

from hillclimb_client.protocol.objective import Objective
from hillclimb_client.protocol.solution_files import SolutionFiles
from hillclimbd.model.base import Count, Model, PositiveCount
from hillclimbd.model.metrics import CODE_BYTES, MEASURED, FurtherObjective, Limit
from hillclimbd.model.repository import Repository

MAX_REPLICATES = 1000

_solution_files = lru_cache(SolutionFiles)


class UnitTests(Model):
    root: str
    command: list[str]


class Evaluation(Model):
    n_replicates: PositiveCount = Field(default=1, le=MAX_REPLICATES)
    min_improvement: float = Field(default=0.0, ge=0)
    noise_k: float = Field(default=0.0, ge=0, le=1000)
    racing: bool = False
    isolation: Literal["cores", "machine"] = "cores"
    on_disturbance: Literal["flag", "retry"] = "flag"
    # With `output`, the best single run counts, even if it was lucky.
    result: Literal["program", "output"] = "program"
    # The fewest pairs of the verdict, however long they take.
    confirm_replicates: Count | None = Field(default=None, le=MAX_REPLICATES)

    @field_validator("confirm_replicates")
    @classmethod
    def _enough_for_an_interval(cls, count: int | None) -> int | None:
        if count == 1:
            raise ValueError("should be 0, to confirm nothing, or 2 or more")
        return count


class Problem(Evaluation):
    """File names are relative to the problem's folder, so they hold for its snapshot too."""

    id: str
    metric: str
    higher_is_better: bool
    limits: list[Limit] = Field(default_factory=list)
    objectives: list[FurtherObjective] = Field(default_factory=list)
    # The metrics whose cells `evolve` fills.
    features: list[str] = Field(default_factory=list)
    # The paths and globs of a candidate's files. The first is the file that is run.
    solution: list[str] = Field(default_factory=lambda: ["solution.py"])
    # Commands with placeholders: either `verifier`, or `run` followed by `score`.
    verifier: list[str] | None = None
    run: list[str] | None = None
    score: list[str] | None = None
    unit_tests: UnitTests | None = None
    holdout: bool = False
    # Absolute paths, as they are outside the snapshot.
    private: list[str] = Field(default_factory=list)
    holdout_inputs: list[str] = Field(default_factory=list)
    # Also absolute, and seen by no step at all.
    secret: list[str] = Field(default_factory=list)
    # How many parent folders the snapshot recreates, with links to their original contents.
    levels_above: int = 0
    # The scoring keys and files that the command line gave to another tool's problem.
    adjustments: dict[str, Any] = Field(default_factory=dict)
    # The dotted keys of the run settings that the problem's own file sets.
    own_settings: list[str] = Field(default_factory=list)
    # A file, or a folder with the solution's files.
    baseline_file: str | None = None
    baseline_score: float | None = None
    # The files that the baseline finds in its folder, each with its source.
    baseline_files: dict[str, str] = Field(default_factory=dict)
    chart_baselines: dict[str, float] = Field(default_factory=dict)
    interface: str | None = None
    plot: str | None = None
    # The runtime installs both the requirements file and the packages.
    requirements: str | None = None
    packages: list[str] = Field(default_factory=list)
    output_artifacts: list[str] = Field(default_factory=list)
    time_limit_s: float | None = None
    allow_network: bool = False
    report_in_prompts: bool = True
    # The verifier's output is logged, but kept out of prompts.
    private_output: bool = False
    # A repository has its commands in here, and its candidates are changes to it.
    repository: Repository | None = None

    @property
    def files(self) -> SolutionFiles:
        return _solution_files(tuple(self.solution), tuple(self.output_artifacts))

    @property
    def commands(self) -> list[list[str]]:
        if self.repository:
            return [["/bin/sh", "-c", each] for each in self.repository.commands.values()]
        tests = self.unit_tests and self.unit_tests.command
        return [each for each in (self.verifier, self.run, self.score, tests) if each]

    @property
    def command_files(self) -> list[str]:
        """The problem's own files that its commands name."""
        words = (word for command in self.commands for word in command)
        return [word.removeprefix("{problem}/") for word in words if "{problem}/" in word]

    @property
    def has_baseline_code(self) -> bool:
        return bool(self.baseline_file or self.baseline_files or self.repository)

    @property
    def has_tests(self) -> bool:
        return bool(self.repository.test if self.repository else self.unit_tests)

    @property
    def objective(self) -> Objective:
        return Objective(self.higher_is_better)

    @property
    def named_metrics(self) -> list[str]:
        stated = [each.name for each in self.limits] + [each.name for each in self.objectives]
        return list(dict.fromkeys(stated + self.features))

    @property
    def own_metrics(self) -> tuple[str, ...]:
        """Those that no verifier has to report."""
        return self.metric, "score", *MEASURED, *[CODE_BYTES] * (not self.repository)

    @property
    def measures_again(self) -> bool:
        return self.result == "program" and self.confirm_replicates != 0


class ProblemText(Model):
    """What agents are told about a problem."""

    description: str
    contract: str = ""
