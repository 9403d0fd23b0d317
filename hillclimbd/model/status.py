"""What the daemon reports of runs, as `--json` prints it. A journal stores a run's last status."""

from typing import Any, Literal

from pydantic import Field

from hillclimb_client.protocol.replies import State, Verdict
from hillclimbd.model.base import Model
from hillclimbd.model.conclusions import Challenge, Confirmation, Interval, Standing
from hillclimbd.model.events import CandidateStatus, Operator
from hillclimbd.model.outcomes import Flag
from hillclimbd.model.params import Values
from hillclimbd.model.run import InStudy


class CandidateSummary(Standing):
    search: str
    candidate: str
    operator: Operator
    parent: str | None
    status: Literal["pending", CandidateStatus]
    score: float | None
    reason: str | None
    notes: str
    # Such as "cpu 6.9/1".
    marks: list[str]
    trials: int
    # Before any tuning.
    first_score: float | None
    # The parameters of its best trial.
    params: Values | None
    holdout: float | None
    challenge: Challenge | None = None
    rejected: bool = False


class Record(Model):
    """The best single run, and the folder with its outputs."""

    score: float
    path: str


class BestStatus(Model):
    search: str
    candidate: str
    score: float
    path: str
    trial: int
    params: Values | None
    holdout: float | None
    holdout_error: str | None
    record: Record | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    noisy: bool = False
    stages_skipped: float = 0
    # Over the baseline, as a share of that one's score. Only `ratio` is confirmed.
    relative_gain: float | None = None
    # Why a change to a repository deserves a close look.
    suspicious: list[str] = Field(default_factory=list)


class Spent(Model):
    evaluations: int = 0
    tokens: int = 0
    cost_usd: float = 0.0


class Member(Model):
    """A trial on the front."""

    search: str
    candidate: str
    trial: int
    score: float
    metrics: dict[str, float]
    params: Values | None
    notes: str


class ModelStatus(Model):
    agent: str
    model: str | None
    calls: int
    cost_usd: float
    # Its candidates that took the lead or joined the front.
    gains: int


class Hint(Model):
    number: int
    text: str


class Rejection(Model):
    search: str
    candidate: str
    why: str | None


class Work(Model):
    """One agent call or one replicate that runs or waits."""

    purpose: str
    cores: list[int] = Field(default_factory=list)
    waits_for: str | None = None
    wait_code: str | None = None
    place: int | None = None
    # Since when it runs or waits.
    since: float
    # The host, if it runs on a cluster.
    host: str | None = None


class SearchStatus(Model):
    search: str
    state: State
    reason: str | None
    reason_code: str | None = None
    parallel_agents: int
    # What `auto` would do, for a search with a fixed value.
    advice: str | None
    noise: float
    verdict: Verdict | None = None
    ratio: Interval | None = None
    confirmation: Confirmation | None
    evaluations: int
    # Candidates that an agent wrote, and that the budget left no time to score.
    unscored: int = 0
    tokens: int
    cost_usd: float
    waited_s: float
    baseline: CandidateSummary | None
    best: BestStatus | None
    # The best, the latest and the latest marked ones, in the order of their ids.
    candidates: list[CandidateSummary]
    work: list[Work]
    # The candidate that it builds on, with its descendants.
    focus: str | None = None


class RunStatus(Model):
    run_id: str
    owner: str
    state: State
    reason: str | None
    reason_code: str | None = None
    created_at: float
    resume_at: float | None = None
    # When it stopped being active.
    ended_at: float | None = None
    # A run whose journal is damaged has only the fields above.
    name: str = ""
    problem: str = ""
    metric: str = ""
    higher_is_better: bool = True
    agent: str = ""
    project: str = ""
    source: str = ""
    # The top of the checkout, if `optimize` started the run.
    repository: str | None = None
    folder: str = ""
    scoring_digest: str = ""
    elapsed_s: float = 0.0
    budget_s: float | None = None
    max_evaluations: int | None = None
    max_cost_usd: float | None = None
    # For each model in use, who pays.
    payers: list[str] = Field(default_factory=list)
    notices: list[str] = Field(default_factory=list)
    verdict: Verdict | None = None
    ratio: Interval | None = None
    best: BestStatus | None = None
    spent: Spent = Spent()
    searches: list[SearchStatus] = Field(default_factory=list)
    study: InStudy | None = None
    require: list[str] = Field(default_factory=list)
    objectives: list[str] = Field(default_factory=list)
    # Only with further objectives. The best score comes first.
    front: list[Member] = Field(default_factory=list)
    models: list[ModelStatus] = Field(default_factory=list)
    hints: list[Hint] = Field(default_factory=list)
    rejections: list[Rejection] = Field(default_factory=list)


class Tried(Model):
    metric: str
    score: float | None
    feedback: str
    flags: list[Flag]
    tries_left: int
    # For a repository: the work so far, as B, against the candidate that it started from.
    comparison: dict[str, Any] | None = None
