"""The events of a run's journal. Their keys are both a file format and the `journal` output."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from hillclimbd.model.base import Model
from hillclimbd.model.outcomes import AttemptOutcome, Measurement
from hillclimbd.model.routes import Routes
from hillclimbd.model.settings import RunSettings

RestState = Literal["paused", "stopped", "completed", "failed"]
State = Literal["queued", "running", RestState]
Operator = Literal["baseline", "seed", "draft", "debug", "improve"]
Verdict = Literal["passing", "failing", "buggy", "abandoned"]
Split = Literal["validation", "try"]

ACTIVE_STATES = ("queued", "running")


class Stamped(Model):
    """The journal fills these in as it commits an event."""

    seq: int = 0
    time: float = 0.0
    # The time charged to the run so far. A restart goes on from the last one.
    elapsed_s: float = 0.0


class StateChanged(Stamped):
    event: Literal["state"] = "state"
    state: State
    reason: str | None = None
    # When a paused run goes on by itself.
    resume_at: float | None = None


class HaltAsked(Stamped):
    """The run is to come to rest in `state`, also if the daemon dies on the way there."""

    event: Literal["halt"] = "halt"
    state: RestState
    reason: str
    resume_at: float | None = None


class Resumed(Stamped):
    event: Literal["resume"] = "resume"
    settings: RunSettings
    routes: Routes


class OfSearch(Stamped):
    search: str
    waited_s: float = 0.0


class SearchEnded(OfSearch):
    event: Literal["search"] = "search"
    reason: str


class OfCandidate(OfSearch):
    candidate: str


class CandidateOpened(OfCandidate):
    event: Literal["opened"] = "opened"
    operator: Operator
    parent: str | None = None
    # Known at once for a baseline or a seed, which no agent writes.
    digest: str | None = None
    code_bytes: int = 0


class AttemptEnded(AttemptOutcome, OfCandidate):
    event: Literal["attempt"] = "attempt"
    operator: Operator
    parent: str | None
    queued_s: float


class ReplicateEnded(Measurement, OfCandidate):
    event: Literal["replicate"] = "replicate"
    trial: int = 0
    seed: int
    split: Split = "validation"
    queued_s: float


class CandidateJudged(OfCandidate):
    event: Literal["candidate"] = "candidate"
    operator: Operator
    parent: str | None
    status: Verdict
    score: float | None = None
    reason: str | None = None
    # The budget ran out first. Extending the run takes the candidate up again.
    cut_short: bool = False


Event = (
    StateChanged
    | HaltAsked
    | Resumed
    | SearchEnded
    | CandidateOpened
    | AttemptEnded
    | ReplicateEnded
    | CandidateJudged
)
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
