"""What challenges and the verdict share: asking for more runs, and reading them back as pairs."""

from typing import NamedTuple

from hillclimbd.model.events import CandidateJudged, Purpose, ReplicateEnded
from hillclimbd.search.pairs import Pair
from hillclimbd.search.tree import Entrant, Tree

MAX_PAIRS = 100
_FAILED_PAIRS = 3


class MoreRuns(NamedTuple):
    """So many `times`, run each entrant once, on one fresh seed and one lease."""

    purpose: Purpose
    entrants: tuple[Entrant, ...]
    times: int = 1

    @classmethod
    def of(cls, purpose: Purpose, *entrants: Entrant) -> "MoreRuns":
        """A baseline that is only a stated score has nothing to run."""
        return cls(purpose, tuple(each for each in entrants if each.candidate.written))

    @property
    def each_s(self) -> float:
        return sum(each.trial.runs[-1].lease_s for each in self.entrants)

    def within(self, time_s: float, most: int) -> "MoreRuns | None":
        times = int(min(time_s / self.each_s, most))
        return self._replace(times=times) if times > 0 else None


def runs_for(entrant: Entrant, purpose: Purpose) -> list[ReplicateEnded]:
    return [each for each in entrant.trial.confirmations.values() if each.purpose == purpose]


def fail_on_fresh_seeds(entrant: Entrant, purpose: Purpose) -> bool:
    """Whether both sides keep failing, as under a verifier that knows only its first seeds."""
    runs = runs_for(entrant, purpose)
    return len(runs) >= _FAILED_PAIRS and all(each.score is None for each in runs)


def pairs_of(a: Entrant, b: Entrant, purpose: Purpose) -> list[Pair]:
    """Those in which both have a score, in the order of their ends."""
    pairs = []
    for run in runs_for(b, purpose):
        other = a.trial.confirmations.get(run.seed)
        score = other.score if other else None if a.candidate.written else a.trial.score
        if score is not None and run.score is not None:
            ahead = (other.stages_skipped if other else 0) - run.stages_skipped
            pairs.append(Pair(score, run.score, ahead))
    return pairs


def withdrawal(tree: Tree, entrant: Entrant) -> CandidateJudged | None:
    """Return what takes back the score of a trial that has since failed on fresh seeds."""
    candidate, trial = entrant
    if trial.score is None or not trial.failure:
        return None
    others = (each for each in candidate.trials if each.score is not None and each is not trial)
    stays = (
        min(others, key=tree.rank, default=None) if trial is candidate.trial else candidate.trial
    )
    kept = stays or trial
    about = {"trial": kept.number, "challenge": kept.challenge, "withdraws": trial.number}
    outcome = ("passing", stays.score, None) if stays else trial.outcome(tree.problem)
    return candidate.judgement(*outcome).model_copy(update=about)
