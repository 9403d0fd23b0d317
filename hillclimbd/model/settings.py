"""Run settings, and how layers of them combine."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.base import (
    Count,
    Duration,
    Model,
    Names,
    PositiveCount,
    PositiveDuration,
    Size,
)

AgentName = Literal["mutate", "command"]


class Concurrency(Model):
    parallel_searches: PositiveCount = Field(default=1, le=256)
    parallel_agents: PositiveCount = 1
    parallel_replicates: Count = 0
    solution_cpus: PositiveCount = 1

    def replicates_at_once(self, replicates: int) -> int:
        return min(self.parallel_replicates or replicates, replicates)


class Budget(Model):
    total_s: PositiveDuration = 600.0
    grace_s: Duration | None = None
    max_evaluations: Count | None = None
    agent_timeout_s: PositiveDuration = 1800.0
    agent_stall_s: PositiveDuration | None = None
    exec_timeout_s: PositiveDuration = 1800.0

    @property
    def grace(self) -> float:
        """How long work in flight may go on once the time is up."""
        return min(max(self.total_s / 10, 10), 300) if self.grace_s is None else self.grace_s


class Sandbox(Model):
    enabled: bool = True
    read: Names = Field(default_factory=list)
    write: Names = Field(default_factory=list)
    deny_read: Names = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _on_or_off(cls, value: object) -> object:
        return {"enabled": value} if isinstance(value, bool | str) else value


class Paths(Model):
    runs_dir: str = "runs"
    problems_dir: str = "problems"
    runtime_python: str | None = None


class Greedy(Model):
    drafts: Count | None = None
    debug_depth: Count | None = None


class RunSettings(Model):
    agent: AgentName = "mutate"
    agent_command: str | None = None
    strategy: Literal["greedy"] = "greedy"
    seed: Count = 0
    max_log_size: Size = 2**20
    budget: Budget = Budget()
    concurrency: Concurrency = Concurrency()
    greedy: Greedy = Greedy()
    paths: Paths = Paths()
    sandbox: Sandbox = Sandbox()

    @field_validator("agent", mode="before")
    @classmethod
    def _other_names(cls, name: object) -> object:
        return "mutate" if name == "dummy" else name

    @property
    def agent_is_blind(self) -> bool:
        """A blind agent reads no prompt, so it can neither plan a draft nor mend a fault."""
        return self.agent == "mutate"


def merge(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in higher.items():
        both_blocks = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_blocks else value
    return merged


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"a.b": 1}` into `{"a": {"b": 1}}`."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        if not all(key.split(".")):
            raise InvalidArgument(f"{key!r} is not a setting; write it like budget.total_s.")
        for part in reversed(key.split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return nested
