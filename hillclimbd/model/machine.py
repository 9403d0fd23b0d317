"""Machine settings: the daemon's `hillclimbd.yaml`."""

from typing import Literal

from pydantic import Field

from hillclimbd.model.base import (
    Count,
    CpuList,
    Model,
    Names,
    PositiveCount,
    PositiveDuration,
    Size,
    Word,
)

Smt = Literal["isolate", "share"]


class MachineConcurrency(Model):
    machine_max_agents: Count | None = None
    machine_max_generators: Count = 30


class Cores(Model):
    allowed: CpuList | None = None
    agent_floor: PositiveCount | None = None
    smt: Smt = "isolate"
    pinning: bool = True
    mix_classes: bool = False


class Limits(Model):
    max_active_runs: PositiveCount = 30
    max_queued_runs: Count = 100
    max_searches: PositiveCount = 64
    max_concurrency: PositiveCount = 30
    max_connections: PositiveCount = 256
    max_step_tasks: PositiveCount = 4096
    runner_timeout_s: PositiveDuration = 30.0


class Memory(Model):
    limit: Size | None = None


class Gpus(Model):
    devices: Names | None = None


class ClaimSettings(Model):
    enabled: bool = True
    group: Word = "default"


class Access(Model):
    group: Word | None = None
    admins: Names = Field(default_factory=list)


class Retention(Model):
    max_age_s: PositiveDuration | None = None
    max_runs: PositiveCount | None = None


class UserPolicy(Model):
    weight: float = Field(default=1.0, gt=0)
    max_cores: PositiveCount | None = None
    max_agents: PositiveCount | None = None
    max_generators: PositiveCount | None = None


class MachineSettings(Model):
    concurrency: MachineConcurrency = MachineConcurrency()
    cores: Cores = Cores()
    memory: Memory = Memory()
    gpus: Gpus = Gpus()
    claims: ClaimSettings = ClaimSettings()
    limits: Limits = Limits()
    retention: Retention = Retention()
    access: Access = Access()
    users: dict[Word, UserPolicy] = Field(default_factory=dict)
