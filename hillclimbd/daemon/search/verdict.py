"""Whether a search's result beats its baseline, by runs that had no part in choosing it."""

from typing import NamedTuple

from hillclimb_client.protocol.replies import Verdict
from hillclimb_client.protocol.statistics import standard_deviation
from hillclimbd.daemon.search import guards, limits, remeasuring, selection
from hillclimbd.daemon.search.pairs import RISK, Evidence, Pair, pairs_needed
from hillclimbd.daemon.search.remeasuring import MoreRuns, runs_for
from hillclimbd.model.conclusions import Confirmation, Interval, Remeasured
from hillclimbd.model.events import CandidateJudged, SearchEnded
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Contender
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.search.trial import median_run

_SHARE_OF_BUDGET, _FLOOR_S = 0.25, 60.0
# Scores with few values repeat by chance. From this many repeats on, that is unlikely enough.
_TELLING_REPEATS = 3


class Conclusion(NamedTuple):
    # None if nothing has been scored.
    verdict: Verdict | None
    ratio: Interval | None = None
    confirmation: Confirmation | None = None
    holdout_ratio: Interval | None = None

    @classmethod
    def of(cls, ended: SearchEnded) -> "Conclusion":
        return cls(ended.verdict, ended.ratio, ended.confirmation, ended.holdout_ratio)


def next_step(
    tree: Tree, context: RunContext, elapsed_s: float, at_once: int
) -> MoreRuns | list[CandidateJudged] | Conclusion:
    """Return runs to make or events to record, until there is a conclusion."""
    if not (chosen := selection.provisional(tree, context)):
        return Conclusion(None)
    result, baseline = Contender(chosen.candidate, chosen.trial), tree.baseline
    if withdrawn := remeasuring.withdrawal(tree, result):
        return [withdrawn]
    if result == baseline:
        fresh = tree.is_noisy and baseline.candidate.written
        confirmation = _confirmation(tree, result, [result], 0) if fresh else None
        return Conclusion("no_gain", None, confirmation)

    time_s = time_for_verdict(context, elapsed_s, at_once)
    left_s = time_s - tree.tally.verdict_s if tree.problem.measures_again else 0.0
    if tree.is_noisy:
        step = _by_pairs(tree, context, result, left_s, at_once)
    else:
        step = _by_repeats(tree, result, left_s)
    if isinstance(step, MoreRuns):
        return step
    if overruled := limits.overruling(tree, result):
        return [overruled]
    if step.verdict == "gain" and context.uses_holdout_bench and not baseline.trial.standing.missed:
        return _with_holdout(tree, context, result, step)
    return step


def time_for_verdict(context: RunContext, elapsed_s: float, at_once: int) -> float:
    budget = context.settings.budget
    # The searches of a run end at about the same time, and share the cores.
    width = at_once / context.settings.concurrency.parallel_searches
    usual_s = max((budget.total_s or elapsed_s) * _SHARE_OF_BUDGET * max(width, 1), _FLOOR_S)
    return usual_s if budget.verdict_s is None else budget.verdict_s


def _with_holdout(
    tree: Tree, context: RunContext, result: Contender, found: Conclusion
) -> MoreRuns | Conclusion:
    baseline = tree.baseline
    gain = abs(found.ratio.mean - 1) if found.ratio else 0.0
    held = guards.check_holdout(tree, context, baseline, result, gain, "verdict")
    if isinstance(held, MoreRuns):
        return held
    if held.fault and held.shown:
        return Conclusion("no_gain", None, _confirmation(tree, baseline, [baseline], 0), held.ratio)
    return found._replace(verdict="unconfirmed" if held.fault else "gain", holdout_ratio=held.ratio)


def _by_repeats(tree: Tree, result: Contender, left_s: float) -> MoreRuns | Conclusion:
    """The baseline runs once more, since a score that drifts in steps repeats for a while."""
    baseline = tree.baseline
    measured = [
        each for each in (baseline, result) if each.trial.runs and each.trial.score is not None
    ]
    for each in measured:
        doubtful = each == baseline or tree.tally.repeats < _TELLING_REPEATS
        due = not each.trial.repeats or (doubtful and not runs_for(tree, each, "verdict"))
        if due and (runs := MoreRuns.of("verdict", each).within(left_s, 1)):
            return runs
    known = tree.problem.result == "output" or all(each.trial.repeats for each in measured)
    if baseline.trial.score is None or not known:
        return Conclusion("unconfirmed")
    ahead = baseline.trial.stages_skipped - result.trial.stages_skipped
    pair = Pair(baseline.trial.score, result.trial.score or 0.0, ahead)
    ratio = Evidence([pair], tree.objective).exactly().ratio
    return Conclusion("gain" if tree.beats(result.trial, baseline.trial) else "no_gain", ratio)


def _by_pairs(
    tree: Tree, context: RunContext, result: Contender, left_s: float, at_once: int
) -> MoreRuns | Conclusion:
    baseline = tree.baseline
    contenders = [baseline, result] if baseline.trial.score is not None else [result]
    # These pairs also choose among a run's searches, so each search gets a share of the risk.
    risk = RISK / context.settings.concurrency.parallel_searches
    paired = remeasuring.PairedRuns.of(tree, baseline, result, "verdict")
    evidence = Evidence(paired.pairs, tree.objective, risk)
    made = len(runs_for(tree, result, "verdict"))
    runs = paired.more if baseline in contenders else MoreRuns.of("verdict", result)
    if (owed := (tree.problem.confirm_replicates or 0) - made) > 0:
        return runs._replace(times=min(owed, at_once))
    most = remeasuring.MAX_PAIRS if baseline in contenders else pairs_needed()
    thorough = evidence.count >= 2 * pairs_needed(risk)
    finished = made >= most or (thorough and evidence.likely_gain <= 0) or evidence.is_settled
    more = runs.within(left_s, min(at_once, most - made))
    if more and not (finished or (baseline in contenders and paired.keeps_failing)):
        return more

    outcome, gain, ratio = evidence.estimate()
    is_slight = ratio and abs(ratio.mean - 1) < tree.min_gain
    is_enough = not is_slight and (not gain or gain.mean > tree.problem.min_improvement)
    # Keeping to the limits beats any score of a baseline that does not.
    if (outcome == "better" and is_enough) or baseline.trial.standing.missed:
        return Conclusion("gain", ratio, _confirmation(tree, result, contenders, made, gain, True))
    tested = evidence.is_enough_to_bet or outcome == "worse"
    behind = tested and evidence.likely_gain <= 0
    # The holdout's rule may prefer a trial that is behind. Nothing else may stand for the baseline.
    if behind and (result == tree.leader or not baseline.candidate.written):
        return Conclusion("no_gain", None, _confirmation(tree, baseline, contenders, made))
    verdict: Verdict = "no_gain" if behind or thorough or outcome == "better" else "unconfirmed"
    return Conclusion(verdict, ratio, _confirmation(tree, result, contenders, made, gain))


def _confirmation(
    tree: Tree,
    winner: Contender,
    contenders: list[Contender],
    pairs: int,
    gain: Interval | None = None,
    gain_is_real: bool = False,
) -> Confirmation:
    return Confirmation(
        winner=winner.candidate.id,
        trial=winner.trial.number,
        seeds=pairs,
        finalists=[_remeasured(tree, each) for each in reversed(contenders)],
        gain=gain,
        gain_is_real=gain_is_real,
    )


def _remeasured(tree: Tree, contender: Contender) -> Remeasured:
    trial = contender.trial
    runs = runs_for(tree, contender, "verdict") or list(trial.confirmations.values())
    runs = [each for each in runs if each.score is not None] or trial.runs
    scores, middle = [each.score or 0.0 for each in runs], median_run(runs)
    return Remeasured(
        candidate=contender.candidate.id,
        trial=trial.number,
        score=middle.score if middle else trial.score,
        replicates=len(scores),
        spread=standard_deviation(scores),
        seed=middle.seed if middle else None,
    )
