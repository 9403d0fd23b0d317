"""The conditions that end a search: budgets, the target, patience and a broken problem."""

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.statistics import mean
from hillclimbd.daemon.search import limits
from hillclimbd.daemon.search.state import RunState, SearchState
from hillclimbd.model.events import STEERED, Reason
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.settings import Budget

_MAX_COPIES_IN_A_ROW = 5
# A blind agent costs nothing, and repeats itself by chance.
_MAX_BLIND_COPIES_IN_A_ROW = 100


def reason_to_end(
    state: RunState, tree: Tree, elapsed_s: float, promised: int, places: int
) -> Reason | None:
    """`promised` is the number of evaluations that jobs in flight may yet add.

    `places` is the number of replicates that the search can run at once.
    """
    context = state.context
    return (
        budget_spent(state, tree, context.settings.budget, elapsed_s, promised)
        or _too_late(tree, context, elapsed_s, promised, places)
        or _getting_nowhere(tree, context)
    )


def earlier_reason(state: RunState, search: SearchState) -> Reason | None:
    """Steering a run at rest starts no attempt, so a search that had ended ends again."""
    if not search.earlier_end:
        return None
    ended, target = search.earlier_end.event, state.context.settings.budget.target
    trees = (each.tree for each in state.searches.values())
    if ended.reason_code == "target" and not any(_reaches(t, target or 0) for t in trees):
        return Reason(STEERED, "had reached its target with a candidate that is now rejected")
    return Reason(ended.reason_code or "unknown", ended.reason)


def budget_spent(
    state: RunState, tree: Tree, budget: Budget, elapsed_s: float, promised: int
) -> Reason | None:
    trees = (search.tree for search in state.searches.values())
    if budget.target is not None and any(_reaches(each, budget.target) for each in trees):
        return Reason("target", f"reached its target of {budget.target:g}")
    if (most := budget.max_evaluations) and tree.tally.evaluations + promised >= most:
        return Reason("max_evaluations", f"reached budget.max_evaluations ({most})")
    if budget.max_tokens and tree.tally.tokens >= budget.max_tokens:
        return Reason("max_tokens", f"reached budget.max_tokens ({budget.max_tokens:,})")
    if elapsed_s >= budget.time_limit_s:
        return Reason("time", f"used its time budget of {format_duration(budget.time_limit_s)}")
    return None


def progress(state: RunState, tree: Tree, elapsed_s: float) -> float:
    """Return the share that is spent of whichever budget is closest to its end."""
    budget, tally = state.context.settings.budget, tree.tally
    begun = tally.evaluations + len(tree.unsettled) + len(tree.tuning)
    spent = (
        (elapsed_s, budget.total_s),
        (begun, budget.max_evaluations),
        (tally.tokens, budget.max_tokens),
        (state.cost_usd, budget.max_cost_usd),
    )
    return max((used / limit for used, limit in spent if limit), default=0.0)


def broken_problem(state: RunState) -> Reason | None:
    """A verifier that succeeds on the baseline and gives no score will give none for anything."""
    for search in state.searches.values():
        baseline = search.tree.candidates.get("c000")
        failure = baseline.trials[0].failure if baseline else None
        # Nor does a change to a repository mean anything without a baseline.
        is_fatal = failure and (failure.cause == "no_score" or state.context.problem.repository)
        if failure and is_fatal and failure.split == "validation":
            return Reason(
                "baseline_unscored",
                f"The baseline has no score: {failure.error}. Fix the verifier in"
                f" {state.context.source} and submit again.",
            )
        if reason := limits.unknown_metric(search.tree):
            return reason
    return None


def broken_environment(state: RunState) -> Reason:
    same = state.same_failures
    return Reason(
        "same_failure",
        f"The baseline and {same.count} candidates all failed in one way, so the fault is likely"
        f" not theirs: {same.error}. Mend the machine, or mend the problem and submit again.",
    )


def _reaches(tree: Tree, target: float) -> bool:
    """By the leader's fresh score, since its first may be luck."""
    if not (tree.best and tree.has_result):
        return False
    trial, rank = tree.best.trial, tree.objective.rank
    return rank(trial.fresh_score, trial.stages_skipped) <= rank(target)


def _too_late(
    tree: Tree, context: RunContext, elapsed_s: float, promised: int, places: int
) -> Reason | None:
    """A paid call is money lost, unless its candidate is scored before the budget ends."""
    budget, tally = context.settings.budget, tree.tally
    if context.blind or not budget.total_s:
        return None
    call_s = tally.good_calls_s / max(tally.good_calls, 1) if tally.tokens else 0.0
    trials = [each.trial for each in (*tree.recent, tree.best) if each and each.trial.replicates]
    works = [sum(e.lease_s for e in (*t.replicates.values(), t.tests) if e) for t in trials]
    work_s = max(mean(works), works[-1]) if works else 0.0
    # The shortest recent wait is for other runs. Any longer one may be for our own candidates.
    others_s = min((t.typical.queued_s for t in trials), default=0.0)
    # Each of those ahead of it may be measured again.
    ahead_s = promised * work_s / (1 - budget.remeasure_share) / places * (promised >= places)
    own_s = work_s / min(places, tree.problem.n_replicates)
    if elapsed_s + max(call_s, ahead_s) + others_s + own_s > budget.total_s + budget.grace:
        return Reason("no_time_for_call", "had too little of its time budget left for another call")
    return None


def _getting_nowhere(tree: Tree, context: RunContext) -> Reason | None:
    patience = context.settings.budget.patience
    if patience and tree.tally.since_best >= patience:
        return Reason("patience", f"found no new best in {patience} attempts (budget.patience)")
    limit = _MAX_BLIND_COPIES_IN_A_ROW if context.blind else _MAX_COPIES_IN_A_ROW
    if tree.tally.copies_in_a_row >= limit:
        return Reason(
            "duplicates", f"the agent's last {limit} candidates were all copies of earlier ones"
        )
    return None
