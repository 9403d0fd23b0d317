"""Machine settings: the daemon's `hillclimbd.yaml`."""

from typing import Literal

from pydantic import Field

from hillclimbd.model import base
from hillclimbd.model.base import Model

Smt = Literal["isolate", "share"]


class MachineConcurrency(Model):
    machine_max_agents: base.Count | None = None
    machine_max_generators: base.Count = 30


class Cores(Model):
    allowed: base.CpuList | None = None
    agent_floor: base.PositiveCount | None = None
    smt: Smt = "isolate"
    pinning: bool = True
    mix_classes: bool = False


class Limits(Model):
    max_active_runs: base.PositiveCount = 30
    max_queued_runs: base.Count = 100
    max_searches: base.PositiveCount = 64
    max_concurrency: base.PositiveCount = 30
    max_connections: base.PositiveCount = 256
    max_step_tasks: base.PositiveCount = 4096
    runner_timeout_s: base.PositiveDuration = 30.0


class Memory(Model):
    limit: base.Size | None = None


class Gpus(Model):
    devices: base.Names | None = None


class ClaimSettings(Model):
    enabled: bool = True
    group: base.Word = "default"


class Access(Model):
    group: base.Word | None = None
    admins: base.Names = Field(default_factory=list)


class Retention(Model):
    max_age_s: base.PositiveDuration | None = None
    max_runs: base.PositiveCount | None = None


class UserPolicy(Model):
    weight: float = Field(default=1.0, gt=0)
    max_cores: base.PositiveCount | None = None
    max_agents: base.PositiveCount | None = None
    max_generators: base.PositiveCount | None = None


class MachineSettings(Model):
    concurrency: MachineConcurrency = MachineConcurrency()
    cores: Cores = Cores()
    memory: Memory = Memory()
    gpus: Gpus = Gpus()
    claims: ClaimSettings = ClaimSettings()
    limits: Limits = Limits()
    retention: Retention = Retention()
    access: Access = Access()
    users: dict[base.Word, UserPolicy] = Field(default_factory=dict)
