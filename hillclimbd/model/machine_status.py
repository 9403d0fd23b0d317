"""What the daemon reports of the machine and of itself. None of it is stored."""

from typing import Literal

from hillclimbd.model.base import Model


class Holder(Model):
    user: str | None
    run_id: str | None
    search: str | None
    purpose: str


class CoreStatus(Model):
    cpus: list[int]
    node: int
    speed_class: int
    holder: Holder | None
    # Outside processes kept it busy when it was last looked at.
    busy: bool


class GpuStatus(Model):
    device: str
    holder: Holder | None


class MemoryStatus(Model):
    reserved_bytes: int
    limit_bytes: int


class UserStatus(Model):
    user: str
    weight: float
    # What the user holds now, and the requests that wait.
    cores: int
    agents: int
    waiting: int
    # Totals since `usage_since`. Direct model calls count as agents.
    core_s: float
    agent_s: float
    gpu_s: float


class Waiter(Holder):
    waits_for: str
    wait_code: str
    place: int


class PoolStatus(Model):
    used: int
    # 0 means no cap, as in the setting.
    limit: int
    waiting: int
    running: list[Holder]


class AgentsStatus(PoolStatus):
    floor: int


class RemoteCore(Model):
    cpus: list[int]
    holder: Holder | None


class RemoteHost(Model):
    host: str
    cpu_model: str
    cores: list[RemoteCore]


class ClusterStatus(Model):
    """A cluster that one user's active runs use. Others' work on it is not known."""

    address: str
    user: str
    hosts: list[RemoteHost]
    waiting: int


class MachineStatus(Model):
    pid: int
    agents: AgentsStatus
    generators: PoolStatus
    cores: list[CoreStatus]
    memory: MemoryStatus
    gpus: list[GpuStatus]
    clusters: list[ClusterStatus]
    queue: list[Waiter]
    users: list[UserStatus]
    usage_since: float


class Sample(Model):
    labels: dict[str, str]
    value: float


class Metric(Model):
    name: str
    kind: Literal["gauge", "counter"]
    help: str
    samples: list[Sample]


class DaemonStatus(Model):
    pid: int
    release: str
    protocol: int
    started_at: float
    socket: str
    config: str
    state_dir: str
    active_runs: int
    agent_calls: int
    # It starts no more agent calls, and stops when those in progress have ended.
    draining: bool
    # Whether it serves other users than its own.
    shared: bool
    # The controllers that each step's cgroup has. None without a delegated cgroup.
    cgroup_controllers: list[str] | None


class AgentHealth(Model):
    agent: str
    ready: bool
    # The coding agent's path. A direct model needs none.
    program: str | None
    payer: str | None
    error: str | None


class SandboxHealth(Model):
    level: Literal["full", "partial", "none"]
    landlock: int
    seccomp: bool
    namespaces: bool
    gaps: list[str]
    # Why there are no namespaces, and how an administrator can allow them.
    advice: str | None = None


class Health(Model):
    sandbox: SandboxHealth
    agents: list[AgentHealth]
