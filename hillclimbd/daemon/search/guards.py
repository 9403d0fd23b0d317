"""What a change to a repository must pass besides its challenge: the holdout and a review."""

from typing import NamedTuple

from hillclimbd.daemon.search.pairs import Evidence
from hillclimbd.daemon.search.remeasuring import MoreRuns, PairedRuns, relative_gain, runs_for
from hillclimbd.model.conclusions import Interval
from hillclimbd.model.events import Purpose
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.tree import Tree

# Another workload seldom gains as much. It must keep this share of the gain, or gain this much.
_SHARE_KEPT, _ENOUGH_GAIN = 0.25, 0.05
_FEWEST_PAIRS, _PAIRS_TO_DECIDE, _MOST_PAIRS = 3, 5, 30
_SUSPICIOUS_FACTOR = 10


class HoldoutResult(NamedTuple):
    # Why the change does not stand. Agents read this, so it tells nothing of the workload.
    fault: str | None
    # False if the pairs ran out first, so that only the likelier outcome is known.
    shown: bool = True
    ratio: Interval | None = None


def check_holdout(
    tree: Tree, context: RunContext, a: Contender, b: Contender, gain: float, purpose: Purpose
) -> MoreRuns | HoldoutResult:
    """`gain` is B's over A on the benchmark that agents see, as a share of A's score."""
    own = runs_for(tree, b, purpose, "holdout")
    paired = PairedRuns.of(tree, a, b, purpose, "holdout")
    if any(each.error for each in own):
        return HoldoutResult("it failed on the holdout")
    count, wanted = len(paired.pairs), min(gain * _SHARE_KEPT, _ENOUGH_GAIN)
    evidence = paired.evidence_beyond(wanted, tree.objective)
    if exact := count and not tree.is_noisy:
        outcome = evidence.exactly().outcome
    else:
        outcome = evidence.estimate().outcome if count >= _PAIRS_TO_DECIDE else "unclear"
    has_time = 2 * sum(each.lease_s for each in own) < context.settings.budget.remeasure_floor_s
    may_go_on = paired.made < _FEWEST_PAIRS or (paired.made < _MOST_PAIRS and has_time)
    if outcome == "unclear" and may_go_on and not exact:
        return paired.more
    plain = Evidence(paired.pairs, tree.objective)
    ratio = (plain.exactly() if exact else plain.estimate()).ratio
    kept = outcome == "better" or (outcome == "unclear" and evidence.likely_gain > 0)
    fault = None if kept else "it lost its gain on the holdout"
    return HoldoutResult(fault, outcome != "unclear", ratio)


def next_step(
    tree: Tree, context: RunContext, contender: Contender, score: float | None
) -> MoreRuns | Candidate | str | None:
    """For a trial that would lead with this adjusted score, or with None only join the front.

    Return runs to make, a candidate to review or the reason to reject it. None lets it pass.
    """
    candidate, leader = contender.candidate, tree.leader
    if leader and context.uses_holdout_bench and score is not None and tree.has_result:
        gain = relative_gain(tree, score, leader)
        held = check_holdout(tree, context, leader, contender, gain, "challenge")
        if isinstance(held, MoreRuns):
            return held
        if held.fault:
            return held.fault
    if candidate.review and candidate.review.finding == "gaming":
        return f"the review found that it games the benchmark: {candidate.review.notes}"
    return candidate if context.reviewer and candidate.by_agent and not candidate.review else None


def suspicions(tree: Tree, candidate: Candidate, ratio: float | None) -> tuple[str, ...]:
    """`ratio` is its score over the baseline's."""
    if not (change := candidate.files.change):
        return ()
    better = ratio is not None and tree.objective.beats(ratio, 1)
    is_huge = better and not 1 / _SUSPICIOUS_FACTOR <= (ratio or 0) <= _SUSPICIOUS_FACTOR
    reasons = tuple(change.suspicious)
    return (*reasons, "its gain is above tenfold") if is_huge else reasons
