"""One candidate, as a fold over its events."""

import statistics
from dataclasses import dataclass, field
from typing import Literal

from hillclimbd.model.events import (
    AttemptEnded,
    CandidateJudged,
    CandidateOpened,
    Operator,
    ReplicateEnded,
    Verdict,
)
from hillclimbd.model.outcomes import AttemptOutcome, Measurement
from hillclimbd.model.status import CandidateSummary


@dataclass(eq=False)
class Candidate:
    search: str
    id: str
    operator: Operator
    parent: str | None
    # None until its files are there.
    digest: str | None = None
    code_bytes: int = 0
    notes: str = ""
    calls: int = 0
    own_failures: list[AttemptEnded] = field(default_factory=list)
    tries: int = 0
    replicates: dict[int, ReplicateEnded] = field(default_factory=dict)
    status: Literal["pending", Verdict] = "pending"
    score: float | None = None
    reason: str | None = None
    settled: bool = False

    # Kept by the tree.
    children: int = 0
    live_children: int = 0
    copies_in_a_row: int = 0
    # Repairs above it in an unbroken line, and those tried on it.
    repairs: int = 0

    @classmethod
    def opened_by(cls, event: CandidateOpened) -> "Candidate":
        return cls(
            event.search,
            event.candidate,
            event.operator,
            event.parent,
            event.digest,
            event.code_bytes,
        )

    def apply(self, event: AttemptEnded | ReplicateEnded | CandidateJudged) -> None:
        match event:
            case AttemptEnded():
                self.digest, self.code_bytes = event.digest, event.code_bytes
                self.notes = event.notes
                self.calls += 1
                if event.is_own_failure:
                    self.own_failures.append(event)
            case ReplicateEnded(split="try"):
                self.tries = max(self.tries, event.trial)
            case ReplicateEnded():
                self.replicates[event.seed] = event
            case CandidateJudged():
                self.status, self.score, self.reason = event.status, event.score, event.reason
                self.settled = not event.cut_short

    @property
    def number(self) -> int:
        return int(self.id.removeprefix("c"))

    @property
    def by_agent(self) -> bool:
        return self.operator not in ("baseline", "seed")

    @property
    def failure(self) -> ReplicateEnded | None:
        return next((each for each in self.replicates.values() if each.score is None), None)

    @property
    def scores(self) -> list[float]:
        return [each.score for _, each in sorted(self.replicates.items()) if each.score is not None]

    @property
    def typical(self) -> ReplicateEnded:
        """The replicate that stands for the candidate: the failed one, or the median one."""
        if self.failure:
            return self.failure
        by_score = sorted(self.replicates.values(), key=lambda each: (each.score, each.seed))
        middle = by_score[(len(by_score) - 1) // 2].score
        return next(each for each in by_score if each.score == middle)

    @property
    def oversubscribed(self) -> Measurement | None:
        flagged = (each for each in self.replicates.values() if "oversubscribed" in each.flags)
        return max(flagged, key=lambda each: each.load, default=None)

    def call_ended(self, outcome: AttemptOutcome, queued_s: float) -> AttemptEnded:
        return AttemptEnded(
            **dict(outcome),
            search=self.search,
            candidate=self.id,
            operator=self.operator,
            parent=self.parent,
            queued_s=queued_s,
        )

    def judgement(
        self,
        status: Verdict,
        score: float | None = None,
        reason: str | None = None,
        cut_short: bool = False,
    ) -> CandidateJudged:
        return CandidateJudged(
            search=self.search,
            candidate=self.id,
            operator=self.operator,
            parent=self.parent,
            status=status,
            score=score,
            reason=reason,
            cut_short=cut_short,
        )

    def trial_judgement(self) -> CandidateJudged:
        """Judge the candidate once a replicate has failed, or all have been scored."""
        if self.failure:
            return self.judgement("buggy", reason=self.failure.error)
        return self.judgement("passing", median(self.scores))

    def summary(self) -> CandidateSummary:
        heaviest = self.oversubscribed
        return CandidateSummary(
            search=self.search,
            candidate=self.id,
            operator=self.operator,
            parent=self.parent,
            status=self.status,
            score=self.score,
            reason=self.reason,
            notes=self.notes.partition("\n")[0],
            marks=[heaviest.load_mark] if heaviest else [],
        )


def median(scores: list[float]) -> float:
    # Halving first keeps the mean of two huge scores finite.
    low, high = statistics.median_low(scores), statistics.median_high(scores)
    return low if low == high else low / 2 + high / 2
