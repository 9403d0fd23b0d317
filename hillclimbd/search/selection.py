"""Which candidate is a search's result. This alone looks at holdout and confirmation scores."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from hillclimbd.model.findings import Confirmation, Gain, Remeasured
from hillclimbd.model.run import Site
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.statistics import finite, margin_of_error, mean, median, standard_deviation
from hillclimbd.search.tree import Tree
from hillclimbd.search.trial import Trial

_FINALISTS = 3
_CONFIDENCE = 0.95


class Entrant(NamedTuple):
    candidate: Candidate
    trial: Trial


class Selected(NamedTuple):
    candidate: Candidate
    trial: Trial
    score: float


def passes_holdout_gate(tree: Tree, site: Site, candidate: Candidate, score: float) -> bool:
    """Whether a score is at least the k-th best so far. The baseline and the seeds always pass."""
    top_k = site.settings.holdout.top_k
    kth = next(itertools.islice(tree.ranked(), top_k - 1, None), None) if top_k else None
    return not candidate.by_agent or kth is None or tree.problem.gain(score, kth.score or 0.0) >= 0


def holdout_entrants(tree: Tree, site: Site) -> list[Entrant]:
    """Return those that should have a holdout score by the end."""
    best = itertools.islice(tree.ranked(), site.settings.holdout.top_k or None)
    given = itertools.takewhile(lambda each: not each.by_agent, tree.candidates.values())
    scored = (each for each in (*best, *given) if each.score is not None and each.written)
    return list(dict.fromkeys([*(Entrant(each, each.trial) for each in scored), *finalists(tree)]))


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

    def place(option: Selected, split: int) -> float:
        own = scores[option][split]
        return sum((other[split] < own) + (other[split] == own) / 2 for other in scores.values())

    return min(scores, key=lambda option: (place(option, 0) + place(option, 1), scores[option]))


def provisional(tree: Tree, site: Site) -> Selected | None:
    """Return the result so far: the holdout's choice, or else the champion."""
    options = [Selected(c, c.trial, c.score) for c in tree.held_out.values() if c.score is not None]
    champion = Selected(tree.best, tree.best.trial, tree.best.score or 0.0) if tree.best else None
    return select(options, site) or champion


def finalists(tree: Tree) -> list[Entrant]:
    """Return those to measure again, if replicates disagree: the top few and the baseline."""
    if not (tree.noise.is_present and tree.problem.confirm_replicates and tree.best):
        return []
    baseline = _baseline(tree)
    leaders = (Entrant(each, each.trial) for each in itertools.chain([tree.best], tree.ranked()))
    rivals = itertools.islice((each for each in leaders if each != baseline), _FINALISTS + 1)
    top = list(dict.fromkeys(rivals))[:_FINALISTS]
    measurable = baseline.candidate.written and baseline.trial.score is not None
    return top and [*top, *([baseline] if measurable else [])]


def _baseline(tree: Tree) -> Entrant:
    """As it was given. Tuned, it is a rival like any other."""
    return Entrant(tree.candidates["c000"], tree.candidates["c000"].trials[0])


def confirm(tree: Tree, site: Site, seeds: range) -> Confirmation | None:
    """Pick the winner by the fresh seeds alone, and test its gain over the baseline."""
    fresh = {each: _fresh_scores(each.trial, seeds) for each in finalists(tree)}
    sound = {each: scores for each, scores in fresh.items() if len(scores) == len(seeds)}
    if not sound:
        return None
    options = [Selected(*each, mean(scores)) for each, scores in sound.items()]
    chosen = select(options, site) or min(options, key=lambda each: tree.problem.rank(each.score))
    winner, baseline, gain = Entrant(chosen.candidate, chosen.trial), _baseline(tree), None
    stated = None if baseline.candidate.written else baseline.trial.score
    before = sound.get(baseline) if stated is None else [stated] * len(seeds)
    if winner != baseline and before:
        gains = [tree.problem.gain(*pair) for pair in zip(sound[winner], before, strict=True)]
        # The winner is the luckiest of all the run's finalists, so each gets a share of the risk.
        contenders = _FINALISTS * site.settings.concurrency.parallel_searches
        margin = margin_of_error(gains, 1 - (1 - _CONFIDENCE) / contenders)
        centre = mean(gains)
        gain = Gain(mean=centre, low=finite(centre - margin), high=finite(centre + margin))
    return Confirmation(
        winner=winner.candidate.id,
        trial=winner.trial.number,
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


def _fresh_scores(trial: Trial, seeds: range) -> list[float]:
    measured = (trial.confirmations.get(seed) for seed in seeds)
    return [each.score for each in measured if each and each.score is not None]
