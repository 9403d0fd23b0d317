"""What an agent call and a verifier run come to. Steps return these and events keep them."""

from typing import Literal

from pydantic import Field

from hillclimbd.model.base import Model

Cause = Literal["crash", "timeout", "no_score", "not_finite"]
Flag = Literal["oversubscribed"]


class AttemptOutcome(Model):
    started_at: float
    ended_at: float
    error: str | None = None
    # Of the files that the agent left; equal digests mean equal candidates.
    digest: str | None = None
    notes: str = ""
    tokens: int = 0
    cost_usd: float = 0.0


class Measurement(Model):
    score: float | None
    cause: Cause | None = None
    error: str | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    instances: dict[str, float] = Field(default_factory=dict)
    report: str = ""
    output: str = ""
    cpus: int
    cores: list[int]
    host: str
    started_at: float
    ended_at: float
    wall_s: float
    cpu_s: float
    cpu_demand: float
    peak_memory_bytes: int
    flags: list[Flag] = Field(default_factory=list)

    @property
    def load(self) -> float:
        return max(self.cpu_demand, self.cpu_s / self.wall_s if self.wall_s else 0.0)

    @property
    def load_mark(self) -> str:
        return f"cpu {self.load:.1f}/{self.cpus}"
