"""Selects the best trial of a search, a run or several runs."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from hillclimb_client.protocol.objective import Objective, Rank
from hillclimb_client.protocol.replies import Verdict
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.search.trial import Trial

T = TypeVar("T")

_GIVEN = "baseline", "seed"


class Selected(NamedTuple):
    candidate: Candidate
    trial: Trial
    score: float
    # The one whose outputs go with it. None for a baseline that is only a stated score.
    run: ReplicateEnded | None


class ResultRank(NamedTuple):
    """The sort key for results of different searches or runs."""

    score: float
    stages_skipped: float
    holdout: float | None
    verdict: Verdict | None
    noisy: bool
    # Over its own baseline, as a share of that one's score.
    relative_gain: float | None


def passes_holdout_gate(tree: Tree, context: RunContext, contender: Contender) -> bool:
    """Whether a trial is at least the k-th best so far. The baseline and the seeds always pass."""
    top_k = context.settings.holdout.top_k
    kth = next(itertools.islice(tree.ranked_trials(), top_k - 1, None), None) if top_k else None
    given = contender.candidate.operator in _GIVEN and not contender.trial.number
    return given or kth is None or tree.rank(contender.trial) <= tree.rank(kth.trial)


def holdout_trials(tree: Tree, context: RunContext) -> list[Contender]:
    """Return the trials that should have a holdout score by the end."""
    best = itertools.islice(tree.ranked_trials(), context.settings.holdout.top_k or None)
    starts = itertools.takewhile(lambda each: each.operator in _GIVEN, tree.candidates.values())
    given = (
        Contender(c, c.trials[0])
        for c in starts
        if c.written and c.trials[0].score is not None and not c.rejected
    )
    return list(dict.fromkeys([*best, *given]))


def provisional(tree: Tree, context: RunContext) -> Selected | None:
    """Return the result before its verdict: the holdout's choice, or else the leader."""
    if not (tree.leader and tree.has_result):
        return None
    stated = tree.problem.baseline_score
    options = {
        Contender(candidate, trial): (trial.holdout_score, tree.rank(trial))
        for trial, candidate in tree.held_out.items()
        if trial.score is not None
        and not (candidate.rejected or trial.standing.missed)
        and tree.noise.beats(trial.adjusted_score, stated)
    }
    candidate, trial = _by_holdout(options, tree.objective, context) or tree.leader
    if not trial.runs:
        return Selected(candidate, trial, trial.score or 0.0, None)
    own = (each for each in trial.runs if each.score == trial.score)
    return Selected(candidate, trial, trial.fresh_score, trial.fresh or next(own, trial.typical))


def best_result(results: Mapping[T, ResultRank], context: RunContext) -> T | None:
    """A confirmed gain goes before what may be luck. Noisy scores compare only as gains."""
    objective = context.problem.objective
    if any(each.verdict == "gain" for each in results.values()):
        results = {
            key: each
            for key, each in results.items()
            if each.verdict == "gain" or not (each.noisy or each.verdict == "unconfirmed")
        }
    ranks = results.values()
    by_gain = any(each.noisy for each in ranks) and None not in [m.relative_gain for m in ranks]

    def rank(result: ResultRank) -> Rank:
        if by_gain:
            return result.stages_skipped, -(result.relative_gain or 0.0)
        return objective.rank(result.score, result.stages_skipped)

    options = {key: (each.holdout, rank(each)) for key, each in results.items()}
    best = min(options, key=lambda key: options[key][1], default=None)
    return _by_holdout(options, objective, context) or best


def _by_holdout(
    options: Mapping[T, tuple[float | None, Rank]], objective: Objective, context: RunContext
) -> T | None:
    """Each option has its holdout score and its rank. None means that the rule has no say."""
    rule = context.settings.holdout.selection
    ranks = {
        option: (objective.rank(holdout), rank)
        for option, (holdout, rank) in options.items()
        if holdout is not None
    }
    if not ranks or rule == "val":
        return None
    if rule == "holdout":
        return min(ranks, key=lambda option: ranks[option])

    ladders = [sorted(column) for column in zip(*ranks.values(), strict=True)]

    def places(option: T) -> int:
        """Twice the sum of its two places. Those that tie share theirs."""
        pairs = zip(ladders, ranks[option], strict=True)
        return sum(bisect_left(ladder, own) + bisect_right(ladder, own) for ladder, own in pairs)

    return min(ranks, key=lambda option: (places(option), ranks[option]))
