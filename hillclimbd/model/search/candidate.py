"""The state of one candidate, built from its events."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hillclimbd.model import events, params
from hillclimbd.model.outcomes import PROVIDER_FAULTS, AttemptOutcome, Written
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.status import CandidateSummary


@dataclass(eq=False)
class Candidate:
    origin: events.CandidateOpened
    # Its digest is None until its files are there.
    files: Written = field(init=False)
    notes: str = ""
    calls: int = 0
    own_failures: list[events.AttemptEnded] = field(default_factory=list)
    reviews: tuple[events.ReviewEnded, ...] = ()
    tries: int = 0
    # The first has the parameters as written. The others are tune jobs.
    trials: list[Trial] = field(default_factory=lambda: [Trial(0)])
    best_trial: int = 0
    status: Literal["pending", events.CandidateStatus] = "pending"
    score: float | None = None
    reason: str | None = None
    settled: bool = False
    # Why its change to a repository deserves a close look.
    suspicious: Sequence[str] = ()
    # The agent and the model of its latest call.
    author: tuple[str, str | None] | None = None
    # Itself and its ancestors, as far as the user has rejected them.
    rejected: frozenset[str] = frozenset()

    # Kept by the tree.
    children: int = 0
    live_children: int = 0
    in_focus: bool = False
    copies_in_a_row: int = 0
    # Repairs above it in an unbroken line, and those tried on it.
    repairs: int = 0

    def __post_init__(self) -> None:
        self._take_files(self.origin)
        self.notes = self.origin.source or ""

    def apply(self, event: events.CandidateEvent) -> None:
        match event:
            case events.AttemptEnded():
                self._take_files(event)
                self.notes, self.author = event.notes, (event.agent, event.model)
                self.calls += 1
                if event.is_own_failure:
                    self.own_failures.append(event)
            case events.ReviewEnded():
                self.reviews += (event,)
                self.calls += 1
            case events.ReplicateEnded(split="try"):
                self.tries = max(self.tries, event.trial)
            case events.ReplicateEnded() | events.TestsEnded():
                self.trials[event.trial].apply(event)
            case events.TrialOpened():
                self.trials.append(Trial(event.trial, event.params))
            case events.TrialJudged():
                self.trials[event.trial].settle(event)
            case events.CandidateJudged():
                self.status, self.score, self.reason = event.status, event.score, event.reason
                self.suspicious = event.suspicious
                self.best_trial, self.settled = event.trial, not event.cut_short
                if self.settled:
                    self.trial.settle(event)
            case events.CandidateRejected(undo=True):
                self.rejected -= {event.root}
            case events.CandidateRejected():
                self.rejected |= {event.root}

    def go_back_to(self, trial: Trial) -> None:
        """Take its score from an earlier trial that passed."""
        if trial is not self.trial:
            self.best_trial, self.status, self.score = trial.number, "passing", trial.score
            self.reason = trial.standing.shortfall or None

    def _take_files(self, files: Written) -> None:
        self.files = files
        self.trials[0].values = params.defaults(files.params) if files.params else None

    @property
    def search(self) -> str:
        return self.origin.search

    @property
    def id(self) -> str:
        return self.origin.candidate

    @property
    def name(self) -> str:
        """Its name among the candidates of all the run's searches."""
        return f"{self.search}/{self.id}"

    @property
    def number(self) -> int:
        return int(self.id.removeprefix("c"))

    @property
    def operator(self) -> events.Operator:
        return self.origin.operator

    @property
    def parent(self) -> str | None:
        return self.origin.parent

    @property
    def parents(self) -> list[str]:
        """An ensemble descends from all that it combines."""
        shown = self.origin.inspirations if self.operator == "ensemble" else []
        own = (name.partition("/")[2] for name in shown if name.startswith(f"{self.search}/"))
        return [self.parent, *own] if self.parent else []

    @property
    def by_agent(self) -> bool:
        return self.operator not in ("baseline", "seed", "added", "trim")

    @property
    def written(self) -> bool:
        return self.files.digest is not None

    @property
    def refused(self) -> str | None:
        """Why its change to a repository is not scored."""
        return self.files.change.refused if self.files.change else None

    @property
    def evaluated(self) -> bool:
        """Whether anything was found out about its code, as nothing is of a copy."""
        return bool(self.trials[0].replicates or self.trials[0].tests or self.refused)

    @property
    def review(self) -> events.ReviewEnded | None:
        """The one in which the model gave an answer, clear or not."""
        return next((each for each in self.reviews if each.failure not in PROVIDER_FAULTS), None)

    @property
    def trial(self) -> Trial:
        """The trial that gives it its score."""
        return self.trials[self.best_trial]

    @property
    def headline(self) -> str:
        return self.notes.partition("\n")[0]

    def identity(self, trial: Trial) -> str:
        """Equal for trials of the same code with the same parameters."""
        values = sorted((trial.values or {}).items())
        return f"{self.files.digest} {params.shape(self.files.params or {})} {values}"

    @property
    def _lineage(self) -> dict[str, Any]:
        """The fields that its events and its summary share."""
        names = {"search": self.search, "candidate": self.id}
        return {**names, "operator": self.operator, "parent": self.parent}

    def call_ended(
        self, outcome: AttemptOutcome, queued_s: float
    ) -> events.AttemptEnded | events.ReviewEnded:
        """Once it is written, the only calls about it are reviews."""
        if self.written:
            names: dict[str, Any] = {"search": self.search, "candidate": self.id}
            return events.ReviewEnded(**vars(outcome), **names, queued_s=queued_s)
        return events.AttemptEnded(**vars(outcome), **self._lineage, queued_s=queued_s)

    def judgement(
        self, status: events.CandidateStatus, score: float | None = None, reason: str | None = None
    ) -> events.CandidateJudged:
        return events.CandidateJudged(**self._lineage, status=status, score=score, reason=reason)

    def summary(self) -> CandidateSummary:
        return CandidateSummary(
            **self._lineage,
            status=self.status,
            score=self.score,
            reason=self.reason,
            notes=self.headline,
            marks=self.trial.marks + ["suspicious"] * bool(self.suspicious),
            trials=len(self.trials),
            first_score=self.trials[0].score,
            params=self.trial.values,
            holdout=self.trial.holdout_score,
            challenge=self.trial.challenge,
            rejected=bool(self.rejected),
            **dict(self.trial.standing),
        )


class Contender(NamedTuple):
    candidate: Candidate
    trial: Trial
