"""Requests for more runs, and the pairs that they yield. Challenges and the verdict use both."""

from typing import NamedTuple

from hillclimb_client.protocol.objective import Objective
from hillclimbd.daemon.search import together
from hillclimbd.daemon.search.pairs import Evidence, Pair
from hillclimbd.model.events import CandidateJudged, PairSplit, Purpose, ReplicateEnded
from hillclimbd.model.search.candidate import Contender
from hillclimbd.model.search.tree import Tree

MAX_PAIRS = 100
_FAILED_PAIRS = 3


class MoreRuns(NamedTuple):
    """A request to run each contender once, on one fresh seed and one lease, `times` times."""

    purpose: Purpose
    contenders: tuple[Contender, ...]
    times: int = 1
    split: PairSplit = "confirm"
    together: bool = False

    @classmethod
    def of(cls, purpose: Purpose, *contenders: Contender) -> "MoreRuns":
        """A baseline that is only a stated score has nothing to run."""
        return cls(purpose, tuple(each for each in contenders if each.candidate.written))

    @property
    def each_s(self) -> float:
        return sum(each.trial.runs[-1].lease_s for each in self.contenders)

    def within(self, time_s: float, most: int) -> "MoreRuns | None":
        times = int(min(time_s / self.each_s, most))
        return self._replace(times=times) if times > 0 else None


def runs_for(
    tree: Tree, contender: Contender, purpose: Purpose, split: PairSplit = "confirm"
) -> list[ReplicateEnded]:
    """A search that is extended gets a new verdict, from new runs."""
    first = tree.first_verdict_seed if purpose == "verdict" else 0
    runs = contender.trial.paired_runs(split).values()
    return [each for each in runs if each.purpose == purpose and each.seed >= first]


class PairedRuns(NamedTuple):
    """The pairs that two trials have been measured in so far."""

    # Those in which both have a score, in the order of their ends.
    pairs: list[Pair]
    made: int
    # The request for one more.
    more: MoreRuns

    @classmethod
    def of(
        cls, tree: Tree, a: Contender, b: Contender, purpose: Purpose, split: PairSplit = "confirm"
    ) -> "PairedRuns":
        pairs, made = [], 0
        plain: list[tuple[ReplicateEnded, ReplicateEnded]] = []
        shared: list[Pair] = []
        for run in runs_for(tree, b, purpose, split):
            other = a.trial.paired_runs(split).get(run.seed)
            if not other and a.candidate.written:
                continue  # It met another rival.
            made += 1
            if other and other.score is not None and run.score is not None:
                pairs.append(Pair.of(other, run))
                if run.together:
                    shared.append(pairs[-1])
                elif tree.may_run_together:
                    plain.append((other, run))
            elif not other and a.trial.score is not None and run.score is not None:
                pairs.append(Pair(a.trial.score, run.score, -run.stages_skipped))
        more = MoreRuns.of(purpose, a, b)._replace(split=split)
        if len(plain) < together.CHECKING_PAIRS:
            return cls(pairs, made, more)
        if together.contradict(by_wall := [Pair.of(*each) for each in plain], shared):
            return cls(by_wall, made, more)
        busy = map(together.busy_share, zip(*plain, strict=True))
        return cls(pairs, made, more._replace(together=together.wait_alike(*busy)))

    def evidence_beyond(self, share: float, objective: Objective) -> Evidence:
        """Return what the pairs say of B against an A that is better by this share."""
        raised = (p._replace(a=objective.improved(p.a, share * abs(p.a))) for p in self.pairs)
        return Evidence(list(raised), objective)

    @property
    def keeps_failing(self) -> bool:
        """Whether fresh seeds keep failing, as under a verifier that knows only the first."""
        return self.made >= _FAILED_PAIRS and not self.pairs


def relative_gain(tree: Tree, score: float, over: Contender) -> float:
    """Return by what share of another trial's score an adjusted score is better."""
    other = over.trial.adjusted_score
    return tree.objective.gain(score, other) / abs(other) if other else 0.0


def withdrawal(tree: Tree, contender: Contender) -> CandidateJudged | None:
    """Return what takes back the score of a trial that has since failed on fresh seeds."""
    candidate, trial = contender
    if trial.score is None or not trial.failure:
        return None
    others = (each for each in candidate.trials if each.score is not None and each is not trial)
    stays = (
        min(others, key=tree.rank, default=None) if trial is candidate.trial else candidate.trial
    )
    kept = stays or trial
    about = {"trial": kept.number, "challenge": kept.challenge, "withdraws": trial.number}
    about |= dict(stays.standing) if stays else {}
    outcome = ("passing", stays.score, None) if stays else trial.outcome(tree.problem)
    return candidate.judgement(*outcome).model_copy(update=about)
