"""A Git repository as a problem: its settings, and what is found out about it."""

from typing import Annotated

from pydantic import Field, model_validator

from hillclimb_client.protocol.replies import Verdict
from hillclimbd.model.base import Model, Names, Word
from hillclimbd.model.conclusions import Interval

Text = Annotated[Word, Field(pattern="^[^\0]*[^\0\\s][^\0]*$", max_length=20_000)]
# A file of a change, and the number of one of its hunks. None stands for the whole file.
Part = tuple[str, int | None]

# What scores a benchmark, unless a harness does.
CLOCK, METRIC = "clock", "metric"
# Stand-ins for a revision. BROKEN_COPY is side B, with the files that differ from A's broken.
WORKING_TREE, BROKEN_COPY = "", "(broken)"


class Optimize(Model):
    """The `optimize:` block of the settings."""

    bench: Text | None = None
    test: Text | None = None
    build: Text | None = None
    setup: Text | None = None
    holdout_bench: Text | None = None
    profile: Text | None = None
    edit: Names = Field(default_factory=list, max_length=200)
    metric: Text | None = None
    maximize: bool = False
    goal: Text | None = None
    any_output: bool = False
    no_review: bool = False
    no_trim: bool = False
    # Any edit shifts a program's memory, and that alone moves its time by a percent or so.
    min_gain: float = Field(default=0.02, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _spelt_as_flags(cls, block: object) -> object:
        if not isinstance(block, dict):
            return block
        return {str(key).replace("-", "_"): value for key, value in block.items()}

    @property
    def commands(self) -> dict[str, str]:
        """Those that are set, by their names."""
        names = "setup", "build", "test", "bench", "holdout_bench", "profile"
        return {name: command for name in names if (command := getattr(self, name))}


class Repository(Optimize):
    # The user's checkout, and the path from there to the folder to optimize: "" or "a/b/".
    top: str
    subfolder: str
    # The program, the commit that was checked out, and the hash that names objects.
    git: str
    head: str | None
    object_format: str
    # What no candidate may change, each with why: the name of the command that names it, `module`
    # for one that `-m` could mean, `submodule` or `data`. A folder's path ends in a slash.
    # These paths, like those of a change, are relative to the subfolder.
    protected: dict[str, str] = Field(default_factory=dict)
    # Files that only `--build` or `--setup` name, and data. Any `--edit` that matches opens them.
    protected_by_default: dict[str, str] = Field(default_factory=dict)
    # What only the holdout's command names, and so no other step sees.
    sealed: list[str] = Field(default_factory=list)
    # The size of the files that a direct model is shown. None if they are too many.
    listing_bytes: int | None = None
    # For `compare --rev`. The seeds are commits, which are the user's own code and not a candidate.
    compares_revisions: bool = False

    @property
    def folder(self) -> str:
        return f"{self.top}/{self.subfolder}".rstrip("/")


class ChangeFacts(Model):
    """What the daemon knows of a candidate's change to a repository."""

    # For each file, how many parts its change has. A new file has none.
    hunks: dict[str, int] = Field(default_factory=dict)
    # Why it is not scored. The stored change lacks the files that this is about.
    refused: str | None = None
    suspicious: list[str] = Field(default_factory=list)


class BaselineCheck(Model):
    """What building, testing and timing a repository showed, before anything was spent."""

    # `clock`, `metric` or the name of a harness, and that harness's cases.
    scored_by: str
    cases: list[str]
    score: float
    # How long `setup`, `build`, `test` and `bench` took, and a `rebuild` after an edit.
    seconds: dict[str, float]
    # Whether a candidate has to print what the baseline does.
    same_output: bool
    # The number of files that may be edited, and the first of them.
    editable: int
    first_editable: list[str]
    # Credentials that no copy has, and what is too large to copy.
    withheld: list[str]
    linked: list[str]


class BaselinePreview(BaselineCheck):
    """What a dry run adds."""

    # How pairs are measured, as `compare` names it.
    method: str
    # The standard deviations of one run and of a pair's difference, as shares of the score.
    run_noise: float
    pair_noise: float
    # How many pairs the verdict has time for, and the gain that they would most likely confirm.
    verdict_pairs: int
    smallest_gain: float | None
    # What it takes to build, test and score a candidate; and then to show that it is better.
    candidate_s: float
    challenge_s: float


class Case(Model):
    """One case of a harness, in seconds."""

    name: str
    baseline: float
    result: float
    ratio: Interval | None


class Summary(Model):
    """What `summary.md` says of a search's result, besides its change."""

    # The notes of the result and its ancestors, by candidate. The oldest is first.
    notes: dict[str, str]
    baseline: BaselineCheck
    verdict: Verdict | None
    ratio: Interval | None
    pairs: int
    baseline_score: float
    score: float
    cases: list[Case]
    holdout: Interval | None
    # The model that found no gaming in the change.
    reviewer: str | None
    suspicious: list[str]
    # How many smaller changes were tried, and how many of those were as good.
    trims_tried: int
    trims_kept: int
    # The candidate that has the parts that were dropped.
    trimmed_from: str | None
    # Each of the run's limits, with the result's value.
    limits: dict[str, float]
    # None while the run goes on.
    cost: str | None
