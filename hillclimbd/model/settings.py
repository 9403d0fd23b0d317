"""Run settings."""

import math
import re
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field, PlainValidator, field_validator, model_validator

from hillclimbd.model import base
from hillclimbd.model.base import Model
from hillclimbd.model.metrics import Limits, Objectives
from hillclimbd.model.repository import Optimize
from hillclimbd.model.routes import AgentOperator, Mix, MixEntry, Routing, flatten
from hillclimbd.model.stored import as_stored
from hillclimbd.model.visible_gpus import VisibleGpus

_LEAST_LIMIT_BYTES = 1 << 24
_NAMED_CONCURRENCY = {"sequential": 1, "focused": 4, "balanced": 10, "broad": 20}


def _parallel_agents(value: object) -> int | Literal["auto"]:
    written = str(value).strip().lower()
    if written == "auto":
        return "auto"
    if written.isdecimal() and len(written) < 7 and int(written) > 0:
        return int(written)
    if written not in _NAMED_CONCURRENCY:
        words = ", ".join(["auto", *_NAMED_CONCURRENCY])
        raise ValueError(f"should be a number from 1 or one of {words}, not {value!r:.40}")
    return _NAMED_CONCURRENCY[written]


class Needs(NamedTuple):
    """The resources that one lease asks for."""

    cores: int = 1
    memory_bytes: int = 0
    gpus: int = 0
    # Nothing else of ours runs beside it.
    alone: bool = False
    visible_gpus: VisibleGpus = None


class Concurrency(Model):
    parallel_searches: base.PositiveCount = 1
    parallel_agents: Annotated[int | Literal["auto"], PlainValidator(_parallel_agents)] = 1
    parallel_replicates: base.Count = 0
    solution_cpus: base.PositiveCount = 1
    solution_memory: base.Size | None = None
    solution_disk: base.Size | None = None
    solution_gpus: base.Count = 0

    def needs(self, alone: bool, visible_gpus: VisibleGpus) -> Needs:
        memory = self.solution_memory or 0
        return Needs(self.solution_cpus, memory, self.solution_gpus, alone, visible_gpus)

    @field_validator("solution_memory", "solution_disk")
    @classmethod
    def _enough_to_start_in(cls, size: int | None) -> int | None:
        if size and size < _LEAST_LIMIT_BYTES:
            raise ValueError(f"{size} bytes is less than 16M; give it with a unit, such as 2G")
        return size

    @property
    def usual_jobs(self) -> int:
        """`parallel_agents`, or the value at which `auto` starts."""
        return 10 if self.parallel_agents == "auto" else self.parallel_agents

    def replicates_at_once(self, replicates: int) -> int:
        return min(self.parallel_replicates or replicates, replicates)


class Budget(Model):
    # Submit makes this ten minutes for agents that cost nothing.
    total_s: base.PositiveDuration | None = None
    grace_s: base.Duration | None = None
    max_evaluations: base.Count | None = None
    max_cost_usd: float | None = Field(default=None, ge=0)
    max_tokens: base.Count | None = None
    target: float | None = None
    patience: base.Count | None = None
    max_tries: base.Count = 5
    agent_timeout_s: base.PositiveDuration = 1800.0
    agent_stall_s: base.PositiveDuration | None = None
    exec_timeout_s: base.PositiveDuration = 1800.0
    # For each choice of a user's strategy, and for each prompt from their templates.
    extension_timeout_s: base.PositiveDuration = 20.0
    # The share of a search's verifier time that repeats and challenges may take.
    remeasure_share: float = Field(default=0.5, ge=0, lt=1)
    remeasure_floor_s: base.Duration = 60.0
    verdict_s: base.Duration | None = None
    trim_s: base.Duration | None = None

    @property
    def time_limit_s(self) -> float:
        return self.total_s or math.inf

    @property
    def grace(self) -> float:
        """How long work in flight may go on once the time is up."""
        return min(max(self.time_limit_s / 10, 10), 300) if self.grace_s is None else self.grace_s


class Generation(Model):
    max_output_tokens: base.PositiveCount = 16_000
    temperature: float | None = Field(default=None, ge=0, le=2)
    stall_s: base.PositiveDuration | None = None


class Switchable(Model):
    """A block that may also be written as plain `on` or `off`."""

    enabled: bool = True

    @model_validator(mode="before")
    @classmethod
    def _on_or_off(cls, value: object) -> object:
        return {"enabled": value} if isinstance(value, bool | str) else value


class Holdout(Switchable):
    selection: Literal["rank-blend", "holdout", "val"] = "rank-blend"
    top_k: base.Count = 5
    timing: Literal["inline", "after"] = "inline"


class Learning(Switchable):
    # Start with the lessons of the last run on the problem.
    inherit: bool = True


class Sandbox(Switchable):
    read: base.Names = Field(default_factory=list)
    write: base.Names = Field(default_factory=list)
    deny_read: base.Names = Field(default_factory=list)


class Paths(Model):
    runs_dir: str = "runs"
    problems_dir: str = "problems"
    runtime_python: str | None = None


class Cluster(Model):
    address: str | None = None
    use: Literal["overflow", "only"] = "overflow"
    # The interpreter's path on the workers.
    python: str | None = Field(default=None, pattern="^/")
    one_cpu_model: bool = False
    patience_s: base.PositiveDuration = 60.0

    @field_validator("address")
    @classmethod
    def _scheduler_address(cls, address: str | None) -> str | None:
        if address and not re.fullmatch(r"((tcp|tls)://)?([\w.-]+|\[[\w:]+\]):\d{1,5}", address):
            raise ValueError(
                "should be a Dask scheduler's, such as tcp://head:8786 or tls://head:8786"
            )
        return address or None


class Tuning(Model):
    budget: base.Count | None = None
    parallel: base.PositiveCount | None = None
    burst: base.PositiveCount | None = None


class RunSettings(Mix):
    """Its extra keys are the strategies' own blocks, such as `greedy`."""

    model_config = ConfigDict(extra="allow")

    agent: str = "mutate"
    routing: Routing = Routing()
    adaptive_mix: bool = False
    require: Limits = Field(default_factory=list)
    objectives: Objectives = Field(default_factory=list)
    generation: Generation = Generation()
    strategy: str = "greedy"
    # A folder of templates that replace ours.
    prompts: str | None = Field(default=None, min_length=1)
    debug_depth: base.Count | None = None
    seed: base.Count = 0
    max_log_size: base.Size = 2**20
    on_finish: str | None = None
    # Only the names. A value may be a secret, so the runner keeps those.
    env: list[str] = Field(default_factory=list)
    budget: Budget = Budget()
    concurrency: Concurrency = Concurrency()
    cluster: Cluster = Cluster()
    tuning: Tuning = Tuning()
    holdout: Holdout = Holdout()
    learning: Learning = Learning()
    paths: Paths = Paths()
    sandbox: Sandbox = Sandbox()
    optimize: Optimize = Optimize()

    @field_validator("env", mode="before")
    @classmethod
    def _names_alone(cls, env: object) -> object:
        return list(env) if isinstance(env, dict) else env

    @property
    def strategy_file(self) -> str | None:
        return self.strategy if self.strategy.endswith(".py") else None

    @property
    def remote_python(self) -> str | None:
        """The interpreter for cluster workers. With None, each builds a runtime."""
        return self.cluster.python or self.paths.runtime_python

    def mix_for(self, operator: AgentOperator) -> list[MixEntry]:
        return flatten(self, self.routing.default, getattr(self.routing, operator))


StoredSettings = Annotated[RunSettings, as_stored(RunSettings)]
