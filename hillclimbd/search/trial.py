"""One candidate with one set of parameters, and all that was measured of it."""

from dataclasses import dataclass, field

from hillclimbd.model.events import ReplicateEnded, TestsEnded, Verdict
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.params import Values
from hillclimbd.search.statistics import median


@dataclass(eq=False)
class Trial:
    number: int
    # None for a candidate without parameters.
    values: Values | None = None
    # Each by its seed.
    replicates: dict[int, ReplicateEnded] = field(default_factory=dict)
    confirmations: dict[int, ReplicateEnded] = field(default_factory=dict)
    tests: TestsEnded | None = None
    holdout: ReplicateEnded | None = None
    settled: bool = False
    score: float | None = None

    def apply(self, event: ReplicateEnded | TestsEnded) -> None:
        if isinstance(event, TestsEnded):
            self.tests = event
        elif event.discarded:
            return
        elif event.split == "holdout":
            self.holdout = event
        elif event.split == "confirm":
            self.confirmations[event.seed] = event
        else:
            self.replicates[event.seed] = event

    @property
    def failure(self) -> ReplicateEnded | None:
        return next((each for each in self.replicates.values() if each.score is None), None)

    @property
    def scores(self) -> list[float]:
        return [each.score for _, each in sorted(self.replicates.items()) if each.score is not None]

    @property
    def typical(self) -> ReplicateEnded:
        """The replicate that stands for the trial: the failed one, or the median one."""
        if self.failure:
            return self.failure
        middle = sorted(self.scores)[(len(self.replicates) - 1) // 2]
        return next(each for _, each in sorted(self.replicates.items()) if each.score == middle)

    @property
    def oversubscribed(self) -> Measurement | None:
        flagged = (each for each in self.replicates.values() if "oversubscribed" in each.flags)
        return max(flagged, key=lambda each: each.load, default=None)

    @property
    def marks(self) -> list[str]:
        marks = [heaviest.load_mark] if (heaviest := self.oversubscribed) else []
        disturbed = any("disturbed" in each.flags for each in self.replicates.values())
        return marks + ["disturbed"] * disturbed

    @property
    def holdout_score(self) -> float | None:
        return self.holdout.score if self.holdout else None

    def verdict(self, replicates: int) -> tuple[Verdict, float | None, str | None]:
        """Return its status, score and reason, once there is nothing more to run."""
        if self.failure:
            return "buggy", None, self.failure.error
        if self.tests and self.tests.error:
            return "failing", None, self.tests.error
        if self.holdout and self.holdout.error and self.number == 0:
            # Agents read this, so no more is said.
            return "buggy", None, "it failed on the holdout"
        dropped = replicates - len(self.replicates)
        reason = f"hopeless, so {dropped} of its replicates were dropped" if dropped else None
        return "passing", median(self.scores), reason
