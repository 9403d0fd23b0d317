"""The results of an agent call and of a verifier run. Steps return them, events store them."""

from typing import Literal, get_args

from pydantic import Field

from hillclimbd.model.base import Model
from hillclimbd.model.params import Space
from hillclimbd.model.repository import ChangeFacts
from hillclimbd.model.routes import Usage

Cause = Literal[
    "crash",
    "timeout",
    "out_of_memory",
    "out_of_disk",
    "rejected",
    "no_score",
    "not_finite",
    "build",
]
Flag = Literal["oversubscribed", "disturbed"]

# These say nothing about the candidate, which gets another call.
ProviderFault = Literal[
    "rate_limit", "usage_window", "bad_login", "no_credit", "outage", "bad_request", "interrupted"
]
Failure = Literal[
    ProviderFault,
    "refused",
    "stall",
    "timeout",
    "allowance",
    "crash",
    "empty_reply",
    "bad_reply",
    "bad_edit",
]
PROVIDER_FAULTS: tuple[Failure, ...] = get_args(ProviderFault)

_SHORTEST_LEASE_S = 0.01


class Written(Model):
    """What the daemon knows of a candidate's files."""

    # The hash of all its files but `params.json`. None if there is nothing to score.
    digest: str | None = None
    code_bytes: int = 0
    params: Space | None = None
    # Why its `params.json` is not used.
    params_error: str | None = None
    change: ChangeFacts | None = None


class AttemptOutcome(Written):
    agent: str
    model: str | None = None
    started_at: float
    ended_at: float
    failure: Failure | None = None
    error: str | None = None
    retry_after_s: float | None = None
    # Of an outage: no server answered at all, so the address may be wrong.
    unreachable: bool = False
    notes: str = ""
    # Only from a review, whose reason is in `notes`. None if the model gave no clear answer.
    finding: Literal["honest", "gaming"] | None = None
    # Something that the user should know, such as a parameter that the model refused.
    notice: str | None = None
    # The daemon adds these up, so no runner may make them overflow.
    tokens: int = Field(default=0, ge=0, le=2**48)
    usage: Usage = Usage()
    cost_usd: float = Field(default=0.0, ge=0, le=1e12)
    # The provider did not say what the call used.
    estimated: bool = False
    # What an estimated call may have cost beyond `cost_usd`. It counts against the cap.
    doubtful_usd: float = Field(default=0.0, ge=0, le=1e12)

    @property
    def is_own_failure(self) -> bool:
        return self.digest is None and self.failure not in PROVIDER_FAULTS


class Measurement(Model):
    score: float | None
    cause: Cause | None = None
    error: str | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    instances: dict[str, float] = Field(default_factory=dict)
    report: str = ""
    output: str = ""
    # What the sandbox denied, each with the setting that would allow it.
    denials: list[str] = Field(default_factory=list)
    cpus: int
    cores: list[int]
    gpus: list[str] = Field(default_factory=list)
    host: str
    cpu_model: str = ""
    started_at: float
    ended_at: float
    wall_s: float
    cpu_s: float
    cpu_demand: float
    # What other processes took of its cores and their sibling threads meanwhile.
    outside_cpu_s: float = 0.0
    peak_memory_bytes: int
    flags: list[Flag] = Field(default_factory=list)

    def as_disturbed(self) -> "Measurement":
        return self.model_copy(update={"flags": list(dict.fromkeys([*self.flags, "disturbed"]))})

    @property
    def stages_skipped(self) -> float:
        """How many stages of its evaluation it did not reach."""
        return max(self.metrics.get("stages_skipped", 0), 0)

    @property
    def lease_s(self) -> float:
        """How long it held its cores, with its scorer and with starting it."""
        return max(self.ended_at - self.started_at, self.wall_s, _SHORTEST_LEASE_S)

    @property
    def own_s(self) -> float:
        """Its wall time, without what other processes took of its cores."""
        return max(self.wall_s - self.outside_cpu_s / self.cpus, self.cpu_s / self.cpus)

    @property
    def load(self) -> float:
        return max(self.cpu_demand, self.cpu_s / self.wall_s if self.wall_s else 0.0)

    @property
    def load_mark(self) -> str:
        return f"cpu {self.load:.1f}/{self.cpus}"
