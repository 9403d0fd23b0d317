"""The methods of the client's protocol, with their parameters and replies."""

from typing import Annotated, Any

from pydantic import Field, StringConstraints, field_validator, model_validator

from hillclimb_client.protocol.replies import Comparison, Verification
from hillclimbd.model import machine_status
from hillclimbd.model.base import Count, Model, PositiveCount, PositiveDuration, Size
from hillclimbd.model.comparison import MAX_PAIRS
from hillclimbd.model.events import AttemptEnded, Platform, ReplicateEnded, ReviewEnded, TestsEnded
from hillclimbd.model.hooks import Picture
from hillclimbd.model.problem import Problem
from hillclimbd.model.repository import BaselinePreview
from hillclimbd.model.rpc_calls import Call, Done, Environment, InProject, Typed
from hillclimbd.model.run import InStudy
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.status import CandidateSummary, RunStatus, Tried
from hillclimbd.model.steps import Difference, FileText

_LEAST_MEMORY_BYTES = 16 << 20

# The owner's words, which go into every prompt.
Advice = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class OfProblem(InProject):
    problem: str = Field(min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)


class OfRun(Typed):
    run: str = Field(default="latest", min_length=1)


class StartedRun(RunStatus):
    warnings: list[str]


class Submission(OfProblem):
    seeds: list[str] = Field(default_factory=list)
    # For `optimize`: the problem is a folder in a Git repository.
    repository: bool = False


class Submit(Submission, Call[StartedRun]):
    method = "submit"
    name: str | None = Field(default=None, max_length=200)
    queue: bool = False
    umask: int = Field(default=0o077, ge=0, le=0o777)
    study: InStudy | None = None


class Preview(Model):
    problem: Problem
    source: str
    settings: RunSettings
    # By dotted key. The others have their defaults.
    sources: dict[str, str]
    payers: list[str]
    # N × M × P × C, and how much of that can run at once.
    forecast: str
    baseline: BaselinePreview | None
    warnings: list[str]


class DryRun(Submission, Call[Preview]):
    """Check a submission, and start no run. For a repository, streams lines of progress."""

    method = "dry_run"
    # Refuse an agent that is not installed or has no key, as `submit` does, instead of warning.
    needs_agents: bool = False


class Resume(OfRun, Call[StartedRun]):
    method = "resume"
    settings: dict[str, Any] = Field(default_factory=dict)
    budget: PositiveDuration | None = None
    environment: Environment
    queue: bool = False


class Set(OfRun, Call[StartedRun]):
    method = "set"
    settings: dict[str, Any] = Field(min_length=1)


class Verify(OfProblem, Call[Verification]):
    """Streams lines of progress."""

    method = "verify"
    solution: str | None = None
    repeat: PositiveCount | None = Field(default=None, le=10_000)
    holdout: bool = False


class Compare(InProject, Call[Comparison]):
    """Streams lines of progress."""

    method = "compare"
    # Two shell commands, or with a problem two of its solutions.
    a: str = Field(pattern="^[^\0]+$")
    b: str | None = Field(default=None, pattern="^[^\0]+$")
    # They are revisions of the repository that holds `project`. Without `b`, the working tree.
    revisions: bool = False
    problem: str | None = Field(default=None, min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    pairs: PositiveCount | None = Field(default=None, le=MAX_PAIRS)
    budget: PositiveDuration | None = None
    together: bool = False
    cpus: PositiveCount | None = None

    @model_validator(mode="after")
    def _options_fit_together(self) -> "Compare":
        if self.pairs and self.budget:
            raise ValueError("--pairs and --budget both say when to stop; keep one")
        if self.together and (self.problem or (self.cpus or 1) > 1):
            raise ValueError(
                "--together compares the CPU times of two commands on one core; leave it out"
                f" beside {'--problem' if self.problem else '--cpus'}"
            )
        if self.revisions and self.problem:
            raise ValueError("--rev and --problem both say what to compare; keep one")
        if not (self.b or self.revisions):
            raise ValueError("there is no B; give two commands, two solutions or --rev")
        if self.settings and not (self.problem or self.revisions):
            raise ValueError("settings such as --set, --env and --bench need --problem or --rev")
        return self


class Chosen(Model):
    # None if no run has a result with files.
    run_id: str | None
    # Those with another verifier or other data.
    left_out: list[str]


class Summit(Typed, Call[Chosen]):
    """Choose the best of `runs` among those that score as the run `like` does."""

    method = "summit"
    runs: list[str]
    like: str


class Leased(Model):
    cores: list[int]
    pin: bool
    # None on a machine that leases no GPUs.
    gpus: list[str] | None
    memory_bytes: int | None


class Exec(Typed, Call[Leased]):
    """Lease cores to the calling process until it exits. Streams what it has to wait for."""

    method = "exec"
    # The method checks these three, so that its errors can name the command's flags.
    cpus: Any = 1
    gpus: Any = 0
    memory: Any = None
    # What `ps` shows to the caller and to admins.
    label: str = Field(default="", max_length=1000)
    # The caller's CUDA_VISIBLE_DEVICES.
    visible_gpus: str | None = None


class ExecFlags(Model):
    """The amounts under the names of the command's flags, so that errors name those."""

    cpus: PositiveCount = Field(alias="--cpus")
    gpus: Count = Field(alias="--gpus")
    memory: Size | None = Field(alias="--memory")

    @field_validator("memory", mode="before")
    @classmethod
    def _has_a_unit(cls, size: object) -> object:
        if isinstance(size, str) and size.isdecimal() and int(size) < _LEAST_MEMORY_BYTES:
            raise ValueError(f"{size} bytes is too little; give it with a unit, such as 2G")
        return size


class GetStatus(OfRun, Call[RunStatus]):
    method = "status"


class Wait(OfRun, Call[RunStatus]):
    method = "wait"


class Runs(Model):
    runs: list[RunStatus]


class List(Call[Runs]):
    """With `follow`, streams the list whenever it changes."""

    method = "list"
    # Every user's runs, for an admin.
    all: bool = False
    follow: bool = False


class Removed(Model):
    run_id: str
    # The `best/` folders that are still there.
    kept: list[str]


class Remove(OfRun, Call[Removed]):
    method = "rm"
    best: bool = False


class Stop(OfRun, Call[Runs]):
    method = "stop"
    graceful: bool = False
    all: bool = False


class Events(OfRun, Call[RunStatus]):
    """Streams `{"events": [...]}`, and with `status` also `{"status": {...}}` as it changes."""

    method = "events"
    after: Count = Field(default=0, lt=2**63)
    follow: bool = False
    status: bool = False


class Setup(Model):
    problem: Problem
    description: str
    settings: RunSettings
    # None until the run has begun.
    platform: Platform | None
    packages: list[str]


class FetchSetup(OfRun, Call[Setup]):
    method = "setup"


class Plot(OfRun, Call[Picture]):
    """Streams lines of progress."""

    method = "plot"
    environment: Environment


class OfRunCandidate(OfRun):
    # `c003`, `s2/c003` or `best`. One trial of it is `c003@2`.
    candidate: str


class Shown(CandidateSummary):
    run_id: str
    path: str
    attempts: list[AttemptEnded]
    reviews: list[ReviewEnded]
    # Of its best trial.
    replicates: list[ReplicateEnded]
    tests: TestsEnded | None
    files: list[FileText]
    trial: int


class Show(OfRunCandidate, Call[Shown]):
    method = "show"


class Exported(Shown):
    folder: str


class ExportCandidate(OfRunCandidate, Call[Exported]):
    method = "export"


class Hint(OfRun, Call[StartedRun]):
    method = "hint"
    text: Advice


class RemoveHint(OfRun, Call[StartedRun]):
    method = "hint.remove"
    number: PositiveCount


class Focus(OfRun, Call[StartedRun]):
    method = "focus"
    # None ends the focus.
    candidate: str | None


class SteeredRun(StartedRun):
    # The one that was added or rejected.
    candidate: str
    # The run has left its rest for this, and will go back to it.
    returns_to_rest: bool


class Reject(OfRunCandidate, Call[SteeredRun]):
    method = "reject"
    why: Advice | None = None
    undo: bool = False
    environment: Environment


class Add(OfRun, Call[SteeredRun]):
    method = "add"
    path: str = Field(pattern="^/[^\0]*$")
    environment: Environment


class Diffed(Difference):
    run_id: str
    a: str
    b: str
    b_trial: int


class Diff(OfRun, Call[Diffed]):
    """Without `a`: the baseline against the best. Without `b`: the parent of `a` against `a`."""

    method = "diff"
    a: str | None = None
    b: str | None = None
    # Also return each file's contents, and a commit message.
    for_commit: bool = False


class StreamLogs(OfRunCandidate, Call[Done]):
    """Streams `{"name": ..., "text": ...}` pieces."""

    method = "logs"
    follow: bool = False


class Try(Call[Tried]):
    """The only method that is open to a step."""

    method = "try"
    token: str


class Diagnosis(machine_status.Health):
    daemon: machine_status.DaemonStatus
    memory: machine_status.MemoryStatus
    gpus: list[str]
    warnings: list[str]


class Doctor(InProject, Call[Diagnosis]):
    method = "doctor"


class Ps(Call[machine_status.MachineStatus]):
    """With `follow`, streams the machine's status whenever it changes."""

    method = "ps"
    follow: bool = False


class Metrics(Model):
    metrics: list[machine_status.Metric]


class GetMetrics(Call[Metrics]):
    method = "metrics"


class Describe(Call[machine_status.DaemonStatus]):
    method = "daemon.status"


class Reloaded(machine_status.DaemonStatus):
    warnings: list[str]


class Reload(Call[Reloaded]):
    method = "daemon.reload"


class Shutdown(Call[machine_status.DaemonStatus]):
    """The same in every protocol version, so that any client can stop any daemon."""

    method = "daemon.stop"
    drain: bool = False
