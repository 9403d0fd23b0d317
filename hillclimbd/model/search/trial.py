"""One candidate with one set of parameters, and all that was measured of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_low

from hillclimb_client.protocol.statistics import median
from hillclimbd.model.conclusions import Challenge, Standing
from hillclimbd.model.events import (
    CandidateJudged,
    CandidateStatus,
    PairSplit,
    ReplicateEnded,
    TestsEnded,
    TrialJudged,
)
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.params import Values
from hillclimbd.model.problem import Problem

# One failure among many runs may be the verifier's own, and must not undo an established gain.
_TOLERATED_FAILURES = 0.1
_RECENT_RUNS = 30
_NO_STANDING = Standing()


@dataclass(eq=False)
class Trial:
    number: int
    # None for a candidate without parameters.
    values: Values | None = None
    # Each by its seed.
    replicates: dict[int, ReplicateEnded] = field(default_factory=dict)
    confirmations: dict[int, ReplicateEnded] = field(default_factory=dict)
    # A repository's pairs on its holdout benchmark.
    holdout_runs: dict[int, ReplicateEnded] = field(default_factory=dict)
    # The replicates and confirmations that have a score, in the order in which they ended.
    runs: list[ReplicateEnded] = field(default_factory=list)
    # Failures on fresh seeds, without those that the tree puts down to the verifier.
    fresh_failures: list[ReplicateEnded] = field(default_factory=list)
    varies: bool = False
    tests: TestsEnded | None = None
    holdout: ReplicateEnded | None = None
    settled: bool = False
    score: float | None = None
    challenge: Challenge | None = None
    standing: Standing = _NO_STANDING
    # The median run of those that made it the leader. Unlike the first, it was not picked for luck.
    fresh: ReplicateEnded | None = None

    def apply(self, event: ReplicateEnded | TestsEnded) -> None:
        if isinstance(event, TestsEnded):
            self.tests = event
        elif event.discarded:
            return
        elif event.split == "holdout" and event.purpose:
            self.holdout_runs[event.seed] = event
        elif event.split == "holdout":
            self.holdout = event
        else:
            is_fresh = event.split != "validation"
            (self.confirmations if is_fresh else self.replicates)[event.seed] = event
            if event.score is not None:
                self.runs.append(event)
                self.varies |= event.score != self.runs[0].score
            elif is_fresh and event.purpose:
                self.fresh_failures.append(event)

    def paired_runs(self, split: PairSplit) -> dict[int, ReplicateEnded]:
        return self.holdout_runs if split == "holdout" else self.confirmations

    def settle(self, judged: CandidateJudged | TrialJudged) -> None:
        self.settled, self.score, self.challenge = True, judged.score, judged.challenge
        self.standing = (
            Standing(metrics=judged.metrics, missed=judged.missed)
            if judged.metrics or judged.missed
            else _NO_STANDING
        )
        self.fresh = median_run(self.confirmations.values()) if self.varies else None

    @property
    def failure(self) -> ReplicateEnded | None:
        count = len(self.runs) + len(self.fresh_failures)
        if len(self.fresh_failures) > _TOLERATED_FAILURES * count:
            return self.fresh_failures[-1]
        return next((each for each in self.replicates.values() if each.score is None), None)

    @property
    def failed_tests(self) -> TestsEnded | None:
        return self.tests if self.tests and self.tests.error else None

    @property
    def scores(self) -> list[float]:
        return [each.score for _, each in sorted(self.replicates.items()) if each.score is not None]

    @property
    def recent_scores(self) -> list[float]:
        """Of all its runs, the latest last."""
        return [each.score or 0.0 for each in self.runs[-_RECENT_RUNS:]]

    @property
    def repeats(self) -> bool:
        return len(self.runs) > 1 and not self.varies

    @property
    def adjusted_score(self) -> float:
        """The score to compare it with other trials by. Ask only one that has passed."""
        return self.challenge.adjusted_score if self.challenge else self.score or 0.0

    @property
    def fresh_score(self) -> float:
        return (self.fresh.score if self.fresh else self.score) or 0.0

    @property
    def stages_skipped(self) -> float:
        return max((each.stages_skipped for each in self.replicates.values()), default=0)

    @property
    def tier(self) -> tuple[float, float]:
        """Scores compare only within one tier. The lowest is the best."""
        return self.standing.excess, self.stages_skipped

    @property
    def typical(self) -> ReplicateEnded:
        """The replicate that stands for the trial: the failed one, or the median one."""
        typical = self.failure or median_run(each for _, each in sorted(self.replicates.items()))
        assert typical
        return typical

    @property
    def oversubscribed(self) -> Measurement | None:
        flagged = (each for each in self.replicates.values() if "oversubscribed" in each.flags)
        return max(flagged, key=lambda each: each.load, default=None)

    @property
    def marks(self) -> list[str]:
        marks = [heaviest.load_mark] if (heaviest := self.oversubscribed) else []
        disturbed = any("disturbed" in each.flags for each in self.replicates.values())
        failed = len(self.fresh_failures)
        flaky = [f"failed {failed} of {failed + len(self.runs)} runs"] if failed else []
        return (
            ["beyond a limit"] * bool(self.standing.missed)
            + marks
            + ["disturbed"] * disturbed
            + flaky
        )

    @property
    def holdout_score(self) -> float | None:
        run = self.holdout or median_run(self.holdout_runs.values())
        return run.score if run else None

    def outcome(self, problem: Problem) -> tuple[CandidateStatus, float | None, str | None]:
        """Return its status, score and reason, once there is nothing more to run."""
        if failure := self.failure:
            again = "when it was measured again, " * (failure.split == "confirm")
            return "buggy", None, f"{again}{failure.error}"
        if tests := self.failed_tests:
            return "buggy" if tests.cause == "build" else "failing", None, tests.error
        if self.holdout and self.holdout.error and self.number == 0:
            # Agents read this, so no more is said.
            return "buggy", None, "it failed on the holdout"
        dropped = problem.n_replicates - len(self.replicates)
        reason = f"hopeless, so {dropped} of its replicates were dropped" if dropped else None
        if problem.result == "output":
            return "passing", min(self.scores, key=problem.objective.loss), reason
        return "passing", median(self.scores), reason


def median_run(runs: Iterable[ReplicateEnded]) -> ReplicateEnded | None:
    """Of the two in the middle the lower, and of those with one score the first."""
    scored = [each for each in runs if each.score is not None]
    middle = median_low(each.score or 0.0 for each in scored) if scored else None
    return next((each for each in scored if each.score == middle), None)
