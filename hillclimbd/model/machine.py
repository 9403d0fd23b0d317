"""Machine settings: the daemon's `hillclimbd.yaml`."""

from typing import Literal

from pydantic import Field

from hillclimbd.model.base import Count, CpuList, Model, PositiveCount


class MachineConcurrency(Model):
    machine_max_agents: Count | None = None
    machine_max_generators: Count = 30


class Cores(Model):
    allowed: CpuList | None = None
    agent_floor: PositiveCount | None = None
    smt: Literal["isolate", "share"] = "isolate"
    pinning: bool = True
    mix_classes: bool = False


class Limits(Model):
    max_active_runs: PositiveCount = 30
    max_concurrency: PositiveCount = 30


class UserPolicy(Model):
    weight: float = Field(default=1.0, gt=0)
    max_cores: PositiveCount | None = None
    max_agents: PositiveCount | None = None


class MachineSettings(Model):
    concurrency: MachineConcurrency = MachineConcurrency()
    cores: Cores = Cores()
    limits: Limits = Limits()
    users: dict[str, UserPolicy] = Field(default_factory=dict)
