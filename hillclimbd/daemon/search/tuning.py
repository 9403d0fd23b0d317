"""Decides whether the next job tunes a candidate's parameters, and whose."""

import itertools
import math
from collections.abc import Container

from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree

# Trials for each candidate, at once, and for each attempt. A blind agent's edits are mostly worse
# than a tuner's guesses, so with it tuning gets most of the budget.
_BESIDE_A_MODEL = (8, 1, 2)
_BESIDE_A_BLIND_AGENT = (math.inf, math.inf, 4)
_CONSIDERED = 3


def candidate_to_tune(
    tree: Tree, context: RunContext, proposing: list[Candidate], exhausted: Container[Candidate]
) -> Candidate | None:
    """`proposing` has an entry for each tune job that has no parameters yet."""
    stated = context.settings.tuning
    usual = _BESIDE_A_BLIND_AGENT if context.blind else _BESIDE_A_MODEL
    limits = zip((stated.budget, stated.parallel, stated.burst), usual, strict=True)
    budget, parallel, burst = (default if value is None else value for value, default in limits)
    too_many = len(tree.tuning) + len(proposing) >= parallel
    too_often = tree.tally.tune_jobs + len(proposing) >= burst * (tree.tally.attempts + 1)
    if too_many or too_often or tree.best is None:
        return None
    best = list(itertools.islice(tree.ranked(in_focus=True), _CONSIDERED))
    for candidate in best:
        if tree.beats((best[0] if tree.focus else tree.best).trial, candidate.trial):
            return None
        tuned = len(candidate.trials) - 1 + proposing.count(candidate)
        if candidate.files.params and tuned < budget and candidate not in exhausted:
            return candidate
    return None
