"""Drops the parts of a result's change whose removal costs nothing.

Each smaller change is a candidate, with the operator `trim` and the untrimmed result as its parent.
All are compared with that parent, so that small losses cannot add up.
"""

from collections.abc import Iterator

from hillclimbd.daemon.search import limits
from hillclimbd.daemon.search.challenge import Judgement, judgement
from hillclimbd.daemon.search.pairs import pairs_needed
from hillclimbd.daemon.search.remeasuring import MoreRuns, PairedRuns, relative_gain
from hillclimbd.model.conclusions import Challenge
from hillclimbd.model.events import CandidateOpened
from hillclimbd.model.repository import Part
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.tree import Tree

_SHARE_OF_BUDGET, _FLOOR_S = 0.25, 300.0
# With noise, "nothing" has to mean a small loss: this share of the gain, and this much at most.
_SHARE_OF_GAIN, _LARGEST_LOSS = 0.1, 0.05
# A loss below `min_gain` never counts, unless it is this share of the gain.
_LARGEST_SHARE_OF_GAIN = 1 / 3
_FEWEST_PAIRS, _MOST_PAIRS = 4, 60


def untrimmed(tree: Tree, result: Candidate) -> Candidate:
    return tree.candidates[result.parent or ""] if result.operator == "trim" else result


def next_step(
    tree: Tree, context: RunContext, elapsed_s: float
) -> CandidateOpened | Candidate | None:
    """Return the next smaller change to make, or one to judge. None ends the trimming."""
    repository, best = context.problem.repository, tree.best
    if not (repository and best and tree.problem.measures_again) or repository.no_trim:
        return None
    if tree.urgent or not tree.has_result:
        return None
    # After a resume, it may be that of an earlier result.
    if begun := next((each for each in tree.unsettled.values() if each.operator == "trim"), None):
        return begun
    whole = untrimmed(tree, best)
    tried = tree.trims[whole.id]
    if _time_left_s(tree, context, whole, elapsed_s) <= 0:
        return None
    seen = {(each.origin.dropped or [])[-1] for each in tried}
    dropped = best.origin.dropped or []
    hunks = whole.files.change.hunks if whole.files.change else {}
    if part := next((each for each in _removable(hunks, dropped) if each not in seen), None):
        names = {"search": best.search, "candidate": tree.next_id, "parent": whole.id}
        return CandidateOpened.model_validate(
            names | {"operator": "trim", "dropped": [*dropped, part]}
        )
    return None


def _removable(hunks: dict[str, int], dropped: list[Part]) -> Iterator[Part]:
    """Whole files go first, as that takes fewer tries. A new file goes after what may use it."""
    left = {
        path: [number for number in range(count) if (path, number) not in dropped]
        for path, count in hunks.items()
        if (path, None) not in dropped
    }
    files = list(left) if len(left) > 1 else []
    yield from ((path, None) for path in files if hunks[path])
    yield from ((path, number) for path, own in left.items() if own[1:] for number in own)
    yield from ((path, None) for path in files if not hunks[path])


def _time_left_s(tree: Tree, context: RunContext, whole: Candidate, elapsed_s: float) -> float:
    budget, tried = context.settings.budget, tree.trims[whole.id]
    began_s = tried[0].origin.elapsed_s if tried else elapsed_s
    usual_s = max((budget.total_s or began_s) * _SHARE_OF_BUDGET, _FLOOR_S)
    return (usual_s if budget.trim_s is None else budget.trim_s) - (elapsed_s - began_s)


def judge(
    tree: Tree, context: RunContext, smaller: Contender, elapsed_s: float
) -> MoreRuns | Candidate | Judgement:
    """Ask once it has been tested and scored, and again until it is settled.

    A candidate that is returned has to be reviewed.
    """
    parent = untrimmed(tree, smaller.candidate)
    whole = Contender(parent, parent.trial)
    _, score, failure = smaller.trial.outcome(tree.problem)

    def needed(why: str | None) -> Judgement:
        return [smaller.candidate.judgement("abandoned", reason=f"that part is needed: {why}")]

    if not (tree.best and untrimmed(tree, tree.best) is parent):
        return [smaller.candidate.judgement("abandoned", reason="the result has changed")]
    if score is None:
        return needed(failure)
    paired = PairedRuns.of(tree, whole, smaller, "trim")
    if tree.is_noisy:
        costs = _costs(tree, whole, paired, _time_left_s(tree, context, parent, elapsed_s) > 0)
    else:
        costs = tree.objective.beats(whole.trial.adjusted_score, score)
    if costs is None:
        return paired.more
    if costs:
        return needed("the score is worse without it")
    if runs := limits.more_runs(tree, smaller, 0):
        return runs
    if shortfall := limits.standing(tree, smaller).shortfall:
        return needed(shortfall)
    # A part may do nothing for the benchmark, and yet be needed for other input.
    if context.uses_holdout_bench and not smaller.trial.holdout_runs:
        return MoreRuns("trim", (smaller,), split="holdout")
    if any(each.error for each in smaller.trial.holdout_runs.values()):
        return needed("it failed on the holdout")
    # Neither shows the loss of a `free`, or of a line that keeps a cache fresh.
    if not (review := smaller.candidate.review) and context.reviewer:
        return smaller.candidate
    if review and review.finding == "gaming":
        return needed(review.notes)
    as_good = Challenge(
        leader=parent.id,
        leader_trial=whole.trial.number,
        pairs=len(paired.pairs),
        outcome="unclear",
        won=True,
        adjusted_score=whole.trial.adjusted_score,
    )
    return judgement(tree, smaller, as_good)


def _costs(tree: Tree, whole: Contender, paired: PairedRuns, has_time: bool) -> bool | None:
    """Return whether the smaller change scores worse, or None if that takes more pairs."""
    gain = abs(relative_gain(tree, whole.trial.adjusted_score, tree.baseline))
    slight = min(tree.min_gain, gain * _LARGEST_SHARE_OF_GAIN)
    tolerated = max(min(gain * _SHARE_OF_GAIN, _LARGEST_LOSS), slight)
    strict, lenient = (
        paired.evidence_beyond(-each, tree.objective) for each in (slight, tolerated)
    )
    if strict.count > _FEWEST_PAIRS and strict.estimate().outcome == "worse":
        return True
    if lenient.count >= pairs_needed() and lenient.estimate().outcome == "better":
        return False
    if paired.made < (_MOST_PAIRS if has_time else _FEWEST_PAIRS):
        return None
    # Undecided. In heavy noise, a likely loss has to stand out from that as well.
    ratio = strict.estimate().ratio
    noise = min((ratio.high - ratio.low) / 2 if ratio else 0.0, gain * _LARGEST_SHARE_OF_GAIN)
    return paired.evidence_beyond(-max(tolerated, noise), tree.objective).likely_gain <= 0
