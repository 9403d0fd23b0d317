"""Which trial is a search's result. This alone looks at holdout and confirmation scores."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from hillclimbd.model.findings import Confirmation, Gain, Remeasured
from hillclimbd.model.problem import finite
from hillclimbd.model.run import Site
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.statistics import margin_of_error, mean, median, standard_deviation
from hillclimbd.search.tree import Entrant, Tree
from hillclimbd.search.trial import Trial

_FINALISTS = 3
_CONFIDENCE = 0.95


class Selected(NamedTuple):
    candidate: Candidate
    trial: Trial
    score: float


def passes_holdout_gate(tree: Tree, site: Site, entrant: Entrant, score: float) -> bool:
    """Whether a score is at least the k-th best so far. The baseline and the seeds always pass."""
    top_k = site.settings.holdout.top_k
    kth = next(itertools.islice(tree.ranked_trials(), top_k - 1, None), None) if top_k else None
    given = not (entrant.candidate.by_agent or entrant.trial.number)
    return given or kth is None or tree.problem.gain(score, kth.trial.score or 0.0) >= 0


def holdout_entrants(tree: Tree, site: Site) -> list[Entrant]:
    """Return the trials that should have a holdout score by the end."""
    best = itertools.islice(tree.ranked_trials(), site.settings.holdout.top_k or None)
    starts = itertools.takewhile(lambda each: not each.by_agent, tree.candidates.values())
    given = (Entrant(c, c.trials[0]) for c in starts if c.written and c.trials[0].score is not None)
    return list(dict.fromkeys([*best, *given, *finalists(tree)]))


def select(options: Sequence[Selected], site: Site) -> Selected | None:
    """Choose by the holdout's rule. None means that it has nothing to say."""
    rank, rule = site.problem.rank, site.settings.holdout.selection
    scores = {
        option: (rank(held_out), rank(option.score))
        for option in options
        if (held_out := option.trial.holdout_score) is not None
    }
    if not scores or rule == "val":
        return None
    if rule == "holdout":
        return min(scores, key=lambda option: scores[option])

    ladders = [sorted(column) for column in zip(*scores.values(), strict=True)]

    def places(option: Selected) -> int:
        """Twice the sum of its two places. Those that tie share theirs."""
        pairs = zip(ladders, scores[option], strict=True)
        return sum(bisect_left(ladder, own) + bisect_right(ladder, own) for ladder, own in pairs)

    return min(scores, key=lambda option: (places(option), scores[option]))


def provisional(tree: Tree, site: Site) -> Selected | None:
    """Return the result so far: the holdout's choice, or else the champion."""
    if tree.best is None:
        return None
    stated = tree.problem.baseline_score
    options = [
        Selected(candidate, trial, trial.score)
        for trial, candidate in tree.held_out.items()
        if trial.score is not None and tree.noise.beats(trial.score, stated)
    ]
    return select(options, site) or Selected(tree.best, tree.best.trial, tree.best.score or 0.0)


def finalists(tree: Tree) -> list[Entrant]:
    """Return the trials to measure again, if replicates disagree: the top few and the baseline."""
    if not (tree.noise.is_present and tree.problem.confirm_replicates):
        return []
    baseline = _baseline(tree)
    rivals = (each for each in tree.ranked_trials() if each != baseline)
    top = list(itertools.islice(rivals, _FINALISTS))
    measurable = baseline.candidate.written and baseline.trial.score is not None
    return top and [*top, *([baseline] if measurable else [])]


def confirm(tree: Tree, site: Site, seeds: range) -> Confirmation | None:
    """Pick the winner by the fresh seeds alone, and test its gain over the baseline."""
    fresh = {each: _fresh_scores(each.trial, seeds) for each in finalists(tree)}
    if not fresh:
        return None
    baseline = _baseline(tree)
    if (stated := tree.problem.baseline_score) is not None:
        fresh[baseline] = [stated] * len(seeds)
    sound = {each: scores for each, scores in fresh.items() if len(scores) == len(seeds)}
    winner, gain = _winner(tree, site, sound), None
    if winner and winner != baseline and baseline in sound:
        gains = [tree.problem.gain(*p) for p in zip(sound[winner], sound[baseline], strict=True)]
        # The winner is the luckiest of all the run's finalists, so each gets a share of the risk.
        contenders = _FINALISTS * site.settings.concurrency.parallel_searches
        centre, margin = mean(gains), margin_of_error(gains, 1 - (1 - _CONFIDENCE) / contenders)
        gain = Gain(mean=centre, low=finite(centre - margin), high=finite(centre + margin))
    return Confirmation(
        winner=winner.candidate.id if winner else None,
        trial=winner.trial.number if winner else None,
        seeds=len(seeds),
        finalists=[
            Remeasured(
                candidate=each.candidate.id,
                trial=each.trial.number,
                score=median(scores) if each in sound else None,
                replicates=len(scores),
                spread=standard_deviation(scores),
            )
            for each, scores in fresh.items()
        ],
        gain=gain,
        gain_is_real=gain is not None and gain.low > 0,
    )


def _winner(tree: Tree, site: Site, sound: dict[Entrant, list[float]]) -> Entrant | None:
    problem, baseline = tree.problem, _baseline(tree)
    means = {each: mean(scores) for each, scores in sound.items()}
    # The holdout may prefer a trial that is behind the baseline, unless there is a bar to clear.
    has_bar = baseline in means and (
        problem.min_improvement or tree.problem.baseline_score is not None
    )
    options = [
        Selected(*each, score)
        for each, score in means.items()
        if not has_bar
        or each == baseline
        or problem.gain(score, means[baseline]) > problem.min_improvement
    ]
    best = min(options, key=lambda each: problem.rank(each.score), default=None)
    chosen = select(options, site) or best
    return Entrant(chosen.candidate, chosen.trial) if chosen else None


def _baseline(tree: Tree) -> Entrant:
    """As it was given. Tuned, it is a rival like any other."""
    return Entrant(tree.candidates["c000"], tree.candidates["c000"].trials[0])


def _fresh_scores(trial: Trial, seeds: range) -> list[float]:
    measured = (trial.confirmations.get(seed) for seed in seeds)
    return [each.score for each in measured if each and each.score is not None]
