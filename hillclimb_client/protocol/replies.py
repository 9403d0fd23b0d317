"""The types of the daemon's replies. They are plain dicts, and later releases add keys."""

from typing import Any, Literal, TypedDict

State = Literal["queued", "running", "paused", "stopped", "completed", "failed"]
ACTIVE_STATES = "queued", "running"
# Its keys depend on its `event`.
Event = dict[str, Any]
Verdict = Literal["gain", "no_gain", "unconfirmed"]


class Ratio(TypedDict):
    mean: float
    # The 95% interval. None only from `compare`, after a single pair.
    low: float | None
    high: float | None


class Record(TypedDict):
    score: float
    path: str


class Best(TypedDict):
    search: str
    candidate: str
    trial: int
    score: float
    # The `best/` folder.
    path: str
    params: dict[str, Any] | None
    holdout: float | None
    holdout_error: str | None
    # The best single run, and the folder with its outputs.
    record: Record | None
    # Its values of the metrics that limits, objectives and features name.
    metrics: dict[str, float]
    noisy: bool
    stages_skipped: float
    relative_gain: float | None
    # Why a change to a repository deserves a close look.
    suspicious: list[str]


class Spent(TypedDict):
    evaluations: int
    tokens: int
    cost_usd: float


class SearchStatus(TypedDict):
    search: str
    state: State
    reason: str | None
    reason_code: str | None
    parallel_agents: int
    advice: str | None
    noise: float
    verdict: Verdict | None
    ratio: Ratio | None
    confirmation: dict[str, Any] | None
    evaluations: int
    unscored: int
    tokens: int
    cost_usd: float
    waited_s: float
    baseline: dict[str, Any] | None
    best: Best | None
    candidates: list[dict[str, Any]]
    work: list[dict[str, Any]]
    focus: str | None


class Member(TypedDict):
    search: str
    candidate: str
    trial: int
    score: float
    metrics: dict[str, float]
    params: dict[str, Any] | None
    notes: str


class Front(TypedDict):
    run_id: str
    metric: str
    objectives: list[str]
    # The best score comes first.
    candidates: list[Member]


class Status(TypedDict):
    run_id: str
    name: str
    owner: str
    state: State
    reason: str | None
    reason_code: str | None
    created_at: float
    resume_at: float | None
    ended_at: float | None
    problem: str
    metric: str
    higher_is_better: bool
    agent: str
    project: str
    source: str
    # The top of the checkout, if `optimize` started the run.
    repository: str | None
    folder: str
    scoring_digest: str
    elapsed_s: float
    budget_s: float | None
    max_evaluations: int | None
    max_cost_usd: float | None
    payers: list[str]
    notices: list[str]
    verdict: Verdict | None
    ratio: Ratio | None
    best: Best | None
    spent: Spent
    searches: list[SearchStatus]
    # Its `id`, `group`, `repeat` and `settings`, if `hillclimb study` started the run.
    study: dict[str, Any] | None
    require: list[str]
    objectives: list[str]
    front: list[Member]
    models: list[dict[str, Any]]
    hints: list[dict[str, Any]]
    rejections: list[dict[str, Any]]


class Started(Status):
    warnings: list[str]


class Steered(Started):
    # The one that was added or rejected, such as "s1/c003".
    candidate: str


class SideScores(TypedDict):
    median: float
    scores: list[float]


class Comparison(TypedDict):
    # How B compares with A.
    verdict: Literal["better", "worse", "unclear"]
    # B over A. None where A's scores include 0 or change their sign.
    ratio: Ratio | None
    pairs: int
    method: Literal["back_to_back", "together", "exact"]
    a: SideScores
    b: SideScores
    metric: str
    higher_is_better: bool
    warnings: list[str]


class Diff(TypedDict):
    run_id: str
    # The two candidates, such as "s1/c003".
    a: str
    b: str
    # A patch in Git's format. Bytes that are not UTF-8 are held as `os.fsdecode` holds them.
    diff: str
    files: list[str]


class Applied(TypedDict):
    run_id: str
    candidate: str
    repository: str
    # Both are None if the working tree was changed.
    branch: str | None
    commit: str | None
    files: list[str]
    warnings: list[str]


class Verification(TypedDict):
    metric: str
    score: float
    scores: list[float]
    # The typical deviation of the scores, and their standard deviation.
    noise: float
    standard_deviation: float
    holdout: float | None
    tests_passed: bool | None
    replicates: list[Event]
    warnings: list[str]


class Climbed(TypedDict):
    # The text of the result's main file.
    source: str
    score: float
    verdict: Verdict | None
    ratio: Ratio | None
    # The tuned values, if it has parameters.
    params: dict[str, Any] | None
    # The `best/` folder.
    path: str
    run_id: str
