"""The events of a run's journal. Their keys are both a file format and the `journal` output."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, TypeAdapter

from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.protocol.replies import State, Verdict
from hillclimbd.model.base import Model
from hillclimbd.model.conclusions import Challenge, Confirmation, Interval, Lesson, Standing
from hillclimbd.model.outcomes import AttemptOutcome, Measurement, Written
from hillclimbd.model.params import Values
from hillclimbd.model.repository import BaselineCheck, Part
from hillclimbd.model.routes import AgentOperator, Routes
from hillclimbd.model.settings import StoredSettings
from hillclimbd.model.visible_gpus import VisibleGpus

RestState = Literal["paused", "stopped", "completed", "failed"]
Operator = Literal["baseline", "seed", "added", "trim", AgentOperator]
CandidateStatus = Literal["passing", "failing", "buggy", "abandoned"]
PairSplit = Literal["holdout", "confirm"]
Split = Literal["validation", PairSplit, "try"]
# Why a trial is measured again. `screen` gives the leader a fresh score.
Purpose = Literal["repeat", "screen", "challenge", "metrics", "trim", "verdict"]

# With this code, a run leaves its rest only to measure what steering asks for, and then goes back.
STEERED = "steered"


class Reason(NamedTuple):
    """Why something happened: a stable code for programs, and a text for people."""

    code: str
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Reason":
        code = (error.reason_code or error.code) if isinstance(error, HillclimbError) else "bug"
        return cls(code.lower(), str(error))

    @property
    def fields(self) -> dict[str, Any]:
        return {"reason": self.text, "reason_code": self.code}


class Stamped(Model):
    """The fields that the journal fills in when it commits an event."""

    seq: int = 0
    time: float = 0.0
    # The time charged to the run so far. A restart goes on from the last one.
    elapsed_s: float = 0.0


class StateChanged(Stamped):
    event: Literal["state"] = "state"
    state: State
    reason: str | None = None
    reason_code: str | None = None
    # When a paused run goes on by itself.
    resume_at: float | None = None


class HaltAsked(Stamped):
    """The run must end up in `state`, even if the daemon restarts before it gets there."""

    event: Literal["halt"] = "halt"
    state: RestState
    reason: str
    reason_code: str | None = None
    resume_at: float | None = None


class SettingsChanged(Stamped):
    event: Literal["settings"] = "settings"
    settings: StoredSettings
    routes: Routes
    visible_gpus: VisibleGpus = None
    # Whether searches that had ended continue.
    reopens: bool


class Platform(Model):
    release: str
    python: str
    kernel: str
    host: str
    cpu_model: str
    cpus: int
    memory_bytes: int


class SetUp(Stamped):
    """The machine and the packages with which the run began."""

    event: Literal["setup"] = "setup"
    platform: Platform
    # The runtime's packages, such as `numpy==2.3.1`.
    packages: list[str]
    # The problem's `interface.py` in words.
    interface: str = ""
    baseline: BaselineCheck | None = None


class Noticed(Stamped):
    """Something that the user should know, and that changes nothing."""

    event: Literal["notice"] = "notice"
    text: str


class LessonsKept(Stamped):
    event: Literal["lessons"] = "lessons"
    lessons: list[Lesson]


class HintChanged(Stamped):
    event: Literal["hint"] = "hint"
    number: int
    # None removes it.
    text: str | None


class OfSearch(Stamped):
    search: str
    waited_s: float = 0.0


class SearchEnded(OfSearch):
    event: Literal["search"] = "search"
    reason: str
    reason_code: str | None = None
    verdict: Verdict | None = None
    # The result's score over the baseline's.
    ratio: Interval | None = None
    confirmation: Confirmation | None = None
    # The same ratio, on a repository's holdout benchmark.
    holdout_ratio: Interval | None = None


class ConcurrencyChanged(OfSearch):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    event: Literal["concurrency"] = "concurrency"
    before: int = Field(alias="from")
    to: int
    reason: str
    reason_code: str | None = None
    automatic: bool


class FocusChanged(OfSearch):
    event: Literal["focus"] = "focus"
    # A candidate's id. None ends the focus.
    on: str | None


class OfCandidate(OfSearch):
    candidate: str


class CandidateOpened(Written, OfCandidate):
    """A new candidate. The `Written` fields are set only where no agent writes it."""

    event: Literal["opened"] = "opened"
    operator: Operator
    parent: str | None = None
    # Such as "s2/c003".
    inspirations: list[str] = Field(default_factory=list)
    pivot: bool = False
    island: int | None = None
    # What a user's strategy tells the agent.
    instruction: str = ""
    # For a `trim`: the parts of its parent's change that it lacks.
    dropped: list[Part] | None = None
    # For one that the user added: the path that they gave, and the name of our copy.
    source: str | None = None
    stored_as: str | None = None


class AttemptEnded(AttemptOutcome, OfCandidate):
    event: Literal["attempt"] = "attempt"
    operator: Operator
    parent: str | None
    queued_s: float


class ReviewEnded(AttemptOutcome, OfCandidate):
    """A call that asked a model whether a change games its benchmark."""

    event: Literal["review"] = "review"
    queued_s: float


class ReplicateEnded(Measurement, OfCandidate):
    event: Literal["replicate"] = "replicate"
    trial: int = 0
    seed: int
    split: Split = "validation"
    # For a run that is made again. The two runs of a pair share their seed.
    purpose: Purpose | None = None
    queued_s: float
    # It or its pair was disturbed and is measured again, so it counts for nothing.
    discarded: bool = False
    # It ran at the same time as the other run of its pair, and its score is its CPU time.
    together: bool = False

    @property
    def lease_s(self) -> float:
        return super().lease_s / (2 if self.together else 1)


class TestsEnded(Measurement, OfCandidate):
    """A run of the unit tests. They passed if `error` is None."""

    event: Literal["tests"] = "tests"
    trial: int
    queued_s: float


class TrialOpened(OfCandidate):
    event: Literal["tune"] = "tune"
    trial: int
    params: Values


class TrialJudged(Standing, OfCandidate):
    event: Literal["trial"] = "trial"
    trial: int
    status: CandidateStatus
    score: float | None
    reason: str | None
    challenge: Challenge | None = None


class CandidateJudged(Standing, OfCandidate):
    event: Literal["candidate"] = "candidate"
    operator: Operator
    parent: str | None
    status: CandidateStatus
    score: float | None = None
    reason: str | None = None
    # The trial that gives the score, and whether that makes it the search's leader.
    trial: int = 0
    leads: bool = False
    challenge: Challenge | None = None
    # A trial that had passed and has since failed on fresh seeds.
    withdraws: int | None = None
    # The budget ran out first. Extending the run takes the candidate up again.
    cut_short: bool = False
    # Why a change to a repository deserves a close look.
    suspicious: tuple[str, ...] = ()


class CandidateRejected(OfCandidate):
    """Each descendant of a rejected candidate gets one too, and its own comes last."""

    event: Literal["rejection"] = "rejection"
    # The candidate that the user named.
    root: str
    why: str | None = None
    undo: bool = False


CandidateEvent = (
    CandidateOpened
    | AttemptEnded
    | ReviewEnded
    | ReplicateEnded
    | TestsEnded
    | TrialOpened
    | TrialJudged
    | CandidateJudged
    | CandidateRejected
)
SearchEvent = CandidateEvent | SearchEnded | ConcurrencyChanged | FocusChanged
RunEvent = StateChanged | HaltAsked | SettingsChanged | SetUp | Noticed | LessonsKept | HintChanged
Event = SearchEvent | RunEvent
EVENT: TypeAdapter[Event] = TypeAdapter(
    Annotated[Event, Field(discriminator="event")], config=ConfigDict(defer_build=True)
)
