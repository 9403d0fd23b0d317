"""Gathers what `summary.md` says of a search's result in a repository."""

import math

from hillclimb_client.protocol.objective import finite
from hillclimb_client.protocol.statistics import margin_of_error, mean, median
from hillclimb_client.protocol.wording import count, dollars
from hillclimbd.daemon.search import trimming
from hillclimbd.daemon.search.selection import Selected
from hillclimbd.daemon.search.state import RunState, SearchState
from hillclimbd.model.conclusions import Interval
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.repository import Case, Summary

_CONFIDENCE = 0.95


def summarise(state: RunState, search: SearchState, result: Selected) -> Summary | None:
    if not (state.setup and state.setup.baseline):
        return None
    tree, ending, baseline = search.tree, search.end_event, search.tree.baseline.trial
    confirmation = ending.confirmation if ending else None
    fresh = (
        (e.score for e in confirmation.finalists if e.candidate == "c000") if confirmation else ()
    )
    whole = trimming.untrimmed(tree, result.candidate)
    review, trims = result.candidate.review, tree.trims[whole.id]
    lineage = reversed([each for each in tree.ancestry(whole) if each.id != "c000"])
    return Summary(
        notes={each.id: each.notes for each in lineage},
        baseline=state.setup.baseline,
        verdict=search.verdict,
        ratio=ending.ratio if ending else None,
        pairs=confirmation.seeds if confirmation else 0,
        baseline_score=next(filter(None, fresh), baseline.fresh_score),
        score=result.score,
        cases=_cases(search, result) if ending else [],
        holdout=ending.holdout_ratio if ending else None,
        reviewer=(review.model or review.agent) if review and review.finding else None,
        suspicious=search.suspicions(result),
        trims_tried=len(trims),
        trimmed_from=whole.name if whole is not result.candidate else None,
        trims_kept=len(result.candidate.origin.dropped or []),
        limits={
            str(each): result.trial.standing.metrics[each.name] for each in tree.problem.limits
        },
        cost=_cost(state) if ending or state.halt else None,
    )


def _cases(search: SearchState, result: Selected) -> list[Case]:
    """By the pairs of the latest verdict; or where scores are exact, by the first runs."""
    tree, ending = search.tree, search.end_event
    before = tree.baseline.trial
    pairs: list[tuple[ReplicateEnded, ReplicateEnded]] = [
        (before.confirmations[run.seed], run)
        for run in result.trial.confirmations.values()
        if run.purpose == "verdict" and run.seed in before.confirmations
    ]
    made = ending.confirmation.seeds if ending and ending.confirmation else 0
    pairs = [(a, b) for a, b in pairs[-made:] if a.instances and b.instances] if made else []
    pairs = pairs or [(before.runs[0], result.trial.runs[0])]
    cases = []
    for name in pairs[0][0].instances:
        a, b = ([run.instances[name] for run in side] for side in zip(*pairs, strict=True))
        logs = [math.log(after / earlier) for earlier, after in zip(a, b, strict=True)]
        centre, ratio = mean(logs), None
        if logs[1:] or not tree.is_noisy:
            margin = min(margin_of_error(logs, _CONFIDENCE), 100) if logs[1:] else 0.0
            ratio = Interval.of(*(finite(math.exp(centre + k * margin)) for k in (-1, 0, 1)))
        cases.append(Case(name=name, baseline=median(a), result=median(b), ratio=ratio))
    return cases


def _cost(state: RunState) -> str:
    evaluations = sum(search.tree.tally.evaluations for search in state.searches.values())
    spent = "no model call was counted"
    if state.tokens:
        price = f"{dollars(state.cost_usd)} for " if state.cost_usd else ""
        spent = f"{price}{state.tokens:,} tokens"
    return f"{count(evaluations, 'evaluation')}; {spent}"
