"""The steps that the daemon asks a runner for. Each is idempotent."""

from typing import Any, ClassVar, Generic, Literal

from pydantic import Field

from hillclimbd.model.base import Model
from hillclimbd.model.events import Operator, Split
from hillclimbd.model.machine_status import Health
from hillclimbd.model.outcomes import AttemptOutcome, Measurement, Written
from hillclimbd.model.params import Space, Values
from hillclimbd.model.problem import Problem, ProblemText
from hillclimbd.model.repository import Summary
from hillclimbd.model.routes import Route, Routes
from hillclimbd.model.rpc_calls import Call, Environment, Reply
from hillclimbd.model.run import ContextJson, RunContext
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.visible_gpus import visible_gpus

_MODELS_STALL_LIMIT_S = 900.0
_CHORE_LIMIT_S = 3600.0
_REVIEW_TOKENS = 4000
# How much a prompt about a repository holds of a diff and of a profile, and a review of a diff.
DIFF_BYTES, PROFILE_BYTES, REVIEWED_BYTES = 30_000, 8000, 100_000


class Step(Call[Reply], Generic[Reply]):
    """A call between our own processes. Its JSON-RPC method is its class's name."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.method = cls.__name__


class InRun(Model):
    context: ContextJson


class CandidateRef(InRun):
    search: str
    candidate: str


class Plan(Model):
    """A validated submission. Nothing has been written for it yet."""

    project: str
    source: str
    data: str | None
    problem: Problem
    brief: ProblemText
    settings: RunSettings
    # Where each stated setting comes from, by its dotted key.
    sources: dict[str, str]
    routes: Routes
    # What `env` gives as NAME=VALUE. It is not for the journal.
    env_values: Environment
    seeds: list[str]
    warnings: list[str]


class Load(Step[Plan]):
    project: str
    problem: str
    settings: dict[str, Any]
    seeds: list[str]
    environment: Environment
    # False for `verify`, which needs no agent.
    searching: bool
    # False for a dry run, which can do without the agents' programs and keys.
    needs_agents: bool = True
    # For the last two, `problem` is a folder in a Git repository. Revisions are given as seeds.
    kind: Literal["problem", "repository", "revisions"] = "problem"


class Revised(Model):
    settings: RunSettings
    routes: Routes
    # None keeps the stored ones.
    env_values: Environment | None = None
    warnings: list[str]


class Revise(InRun, Step[Revised]):
    """Check changes to a run's settings, and return the result of making them."""

    settings: dict[str, Any]
    # None for a run that keeps its agents, as one in progress does.
    environment: Environment | None


class Created(Model):
    # None when the folder is taken, so that the daemon can try another id.
    folder: str | None
    python: str = ""
    scoring_digest: str = ""
    runtime_ready: bool = False
    warnings: list[str] = Field(default_factory=list)


class Create(Step[Created]):
    """Make the run's folder and snapshot, and keep its environment."""

    run_id: str
    plan: Plan
    environment: Environment
    # The folder is private, and is removed when the run is closed.
    scratch: bool = False
    # The submitter's, which decides who else may look into the folder.
    umask: int = 0o077

    def context(self, created: Created) -> RunContext:
        """The id and the settings are those that the daemon checked, whatever a runner says."""
        assert created.folder
        plan = self.plan
        return RunContext(
            run_id=self.run_id,
            project=plan.project,
            folder=created.folder,
            source=plan.source,
            data=plan.data,
            python=created.python,
            problem=plan.problem,
            settings=plan.settings,
            routes=plan.routes,
            scoring_digest=created.scoring_digest,
            visible_gpus=visible_gpus(self.environment),
        )


class Open(InRun, Step[bool]):
    """Reopen a run, in a new or the stored environment. Return whether the runtime is ready."""

    environment: Environment | None = None
    env_values: Environment | None = None
    # No attempt will be made, so only a reviewer needs its key.
    only_reviews: bool = False


class FindChanges(InRun, Step[list[str]]):
    """Return a warning if the problem's files differ from the run's snapshot."""

    environment: Environment
    since: float
    # The one that has the result.
    search: str


class ReadAddition(InRun, Step[Written]):
    """Keep a copy of a file, a folder or a patch of the user's, as one more starting point."""

    path: str
    stored_as: str
    environment: Environment


class CallName(Model):
    search: str
    candidate: str
    # How many calls the candidate has had before this one.
    call: int


class FetchReceipts(Step[list[AttemptOutcome | None]]):
    """Return the recorded outcomes of agent calls whose end the daemon missed."""

    run_id: str
    calls: list[CallName]


class Close(Step[None]):
    """Forget a run's environment and its receipts."""

    run_id: str


class RemoveRun(InRun, Step[None]):
    """Remove a run's folder."""

    keep_best: bool


class Ping(Step[None]):
    """Check that the runner still answers."""


class Pinned(Model):
    cores: list[int]
    pin: bool
    # The other hardware threads of those cores, which are to stay idle.
    siblings: list[int] = Field(default_factory=list)
    # What is reserved for the step, and what it may use at most if nothing is.
    memory_bytes: int | None = None
    memory_ceiling_bytes: int | None = None
    # None on a machine that leases no GPUs.
    gpus: list[str] | None = None
    # The folder of the step's own cgroup, if the daemon has cgroups to give.
    cgroup: str | None = None

    @property
    def mask(self) -> list[int] | None:
        return self.cores if self.pin else None

    @property
    def memory_cap(self) -> int | None:
        return self.memory_bytes or self.memory_ceiling_bytes

    @property
    def watched(self) -> list[int]:
        """The CPUs on which other processes would disturb a measurement."""
        return self.cores + self.siblings if self.pin else []


class Placed(Model):
    """A step that holds a lease or a slot, and so has a time limit."""

    on: Pinned

    @property
    def longest_s(self) -> float:
        return _CHORE_LIMIT_S

    @property
    def starts_processes(self) -> bool:
        return True


class BuildRuntime(InRun, Placed, Step[None]):
    """Streams the builder's output, a line at a time."""

    # For an inactive run, whose environment is not stored.
    environment: Environment | None = None


class CopyStartingPoint(CandidateRef, Step[Written]):
    """Make a candidate of the baseline, of a numbered seed, or of an addition by its name."""

    seed: int | str | None


class Version(Model):
    """A candidate's files, with the parameters of one of its trials."""

    search: str
    candidate: str
    values: Values | None


class PromptSource(Version):
    summary: str
    code_bytes: int


class Prompt(Model):
    """The runner puts the files of the inspirations and of the start between the two texts."""

    opening: str = ""
    inspirations: list[PromptSource]
    # The parent, whose files the agent finds in its folder.
    start: PromptSource | None
    closing: str = ""
    # What the runner adds at most besides those, such as a repository's files.
    other_bytes: int = 0

    @property
    def most_bytes(self) -> int:
        sources = [*self.inspirations, *filter(None, [self.start])]
        files = sum(each.code_bytes + len(each.summary.encode()) for each in sources)
        return len(self.opening.encode()) + files + self.other_bytes + len(self.closing.encode())


def output_limit(context: RunContext, for_review: bool) -> int:
    """A review's answer is short, and a low limit needs less room under the cost cap."""
    stated = context.settings.generation.max_output_tokens
    return min(stated, _REVIEW_TOKENS) if for_review else stated


class Attempt(InRun, CallName, Placed, Step[AttemptOutcome]):
    operator: Operator | Literal["review"]
    route: Route
    prompt: Prompt
    # What was wrong with the model's last reply, which this call is to fix.
    repair: str | None
    time_limit_s: float
    allowance_usd: float | None
    # Where `hillclimb try` connects, and how it names this call.
    socket: str
    try_token: str

    @property
    def longest_s(self) -> float:
        return self.time_limit_s + self.context.preparation_s

    @property
    def starts_processes(self) -> bool:
        return not self.route.direct

    @property
    def max_output_tokens(self) -> int:
        return output_limit(self.context, self.operator == "review")

    @property
    def stall_limit_s(self) -> float | None:
        """A command may be silent for any time. A model that is silent for long has hung."""
        usual_s = _MODELS_STALL_LIMIT_S if self.route.uses_model else None
        settings = self.context.settings
        own_s = settings.generation.stall_s if self.route.direct else None
        return own_s or settings.budget.agent_stall_s or usual_s


class HoldClock(Step[None]):
    """Stop or restart the clock behind an agent call's timeout and stall limit."""

    try_token: str
    held: bool


Task = Split | Literal["tests", "profile"]


class Assignment(CandidateRef):
    """What a replicate is to measure, wherever it runs."""

    split: Task
    values: Values | None
    trial: int
    seed: int
    seeded: bool
    # Makes up for the share of its cores that other processes are expected to take.
    time_limit_factor: float = 1.0
    # The rest is for a repository. This is the number of the folder that the trial is built in.
    build_folder: int = 0
    # From 1 on, the change that this `hillclimb try` kept is measured.
    try_number: int = 0
    # The other run of its pair shares its core, so it is scored by its CPU time.
    together: bool = False

    @property
    def own_time_limit_s(self) -> float:
        """The limit on its first program, without the allowance for outside load."""
        budget = self.context.settings.budget
        return budget.exec_timeout_s if self.split == "tests" else self.context.time_limit_s

    @property
    def time_limit_s(self) -> float:
        return self.own_time_limit_s * self.time_limit_factor

    def essentials(self) -> dict[str, Any]:
        """Return these fields alone, for another step about the same replicate."""
        return {name: getattr(self, name) for name in Assignment.model_fields}


class Replicate(Assignment, Placed, Step[Measurement]):
    @property
    def longest_s(self) -> float:
        scored = self.context.problem.score and self.split != "tests"
        scorer_s = self.context.settings.budget.exec_timeout_s if scored else 0
        return self.time_limit_s + scorer_s + self.context.preparation_s


class Observation(Model):
    values: Values
    ended: bool
    # Lower is better. None for a trial that failed or is in flight.
    loss: float | None


class Propose(Placed, Step[Values | None]):
    """Return None if every value that the tuner drew has been tried."""

    space: Space
    history: list[Observation]
    taken: list[Values]
    seed: int
    starts_processes: ClassVar[bool] = False


class RunFiles(Model):
    """A candidate's code, with the parameters and the outputs of one verifier run."""

    candidate: str
    trial: int
    split: Split
    seed: int
    values: Values | None


class ResultFolder(Model):
    search: str
    name: Literal["best", "record"]
    # None removes the folder.
    holds: RunFiles | None
    summary: Summary | None = None


class JournalPiece(Model):
    search: str
    offset: int
    text: str


class Publish(InRun, Step[None]):
    """Bring the run folder's `journal.jsonl` copies and result folders up to date."""

    journals: list[JournalPiece]
    results: list[ResultFolder]


class Export(InRun, Step[str]):
    """Write a trial's files as they would be in `best/`, and return that folder."""

    search: str
    holds: RunFiles


class FileText(Model):
    name: str
    text: str


class LogPiece(FileText):
    # The offset to go on from.
    end: int


class ReadCode(CandidateRef, Step[list[FileText]]):
    values: Values | None


class FileChange(Model):
    """Contents are in base64. Modes are Git's, and 0 for a file that is not there."""

    path: str
    old: str
    new: str
    old_mode: int
    new_mode: int


class Difference(Model):
    # In base64.
    patch: str
    paths: list[str]
    # These two only if they were asked for. The message is that of the search's result.
    files: list[FileChange]
    commit_message: str


class ReadDiff(InRun, Step[Difference]):
    a: Version
    b: Version
    for_commit: bool


class ReadLogs(CandidateRef, Step[list[LogPiece]]):
    """Return a batch of what a candidate's logs hold beyond `offsets`."""

    offsets: dict[str, int]


class CheckHealth(Step[Health]):
    project: str
    environment: Environment
