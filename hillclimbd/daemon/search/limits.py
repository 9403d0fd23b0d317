"""Judges a trial's metrics against the limits. Those that vary are judged on fresh runs.

A relative limit and a further objective go by pairs with the baseline, so that drift cancels.
"""

from hillclimb_client.protocol.objective import finite
from hillclimb_client.protocol.statistics import margin_of_error, mean, median
from hillclimbd.daemon.search.remeasuring import MoreRuns, runs_for
from hillclimbd.model.conclusions import Standing
from hillclimbd.model.events import CandidateJudged, Reason
from hillclimbd.model.metrics import CODE_BYTES, MEASURED, Limit
from hillclimbd.model.outcomes import Measurement, Written
from hillclimbd.model.problem import Problem
from hillclimbd.model.search.candidate import Contender
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.validation import did_you_mean

_FEWEST_RUNS, _MOST_RUNS = 3, 10
_CONFIDENCE = 0.95
# A value that is off its bound by this factor is no matter of noise.
_CLEAR_FACTOR = 2


def value_in(run: Measurement, name: str, problem: Problem) -> float | None:
    """A verifier cannot report what we measure ourselves."""
    if name in MEASURED:
        return float(getattr(run, name))
    if name in ("score", problem.metric):
        return run.score
    return run.metrics.get(name, run.instances.get(name))


def standing(tree: Tree, contender: Contender) -> Standing:
    """By all that has been measured of it so far."""
    problem, paired = tree.problem, _paired_names(tree.problem)
    values = {name: _value(tree, contender, name, name in paired) for name in problem.named_metrics}
    misses = (
        limit.miss(_value(tree, contender, limit.name, limit.relative), bound)
        for limit, bound in bounds(tree)
    )
    metrics = {name: value for name, value in values.items() if value is not None}
    return Standing(metrics=metrics, missed=tuple(filter(None, misses)))


def at_best(tree: Tree, contender: Contender) -> Standing:
    """The same, without the misses that more runs could take back."""
    found = standing(tree, contender)
    doubtful = {limit.name for limit in _undecided(tree, contender)} if found.missed else set()
    missed = tuple(each for each in found.missed if each.name not in doubtful)
    return found.model_copy(update={"missed": missed})


def more_runs(tree: Tree, contender: Contender, left_s: float | None) -> MoreRuns | None:
    """For a trial that may lead or join the front. With None for `left_s`, there is no time."""
    problem, made = tree.problem, len(runs_for(tree, contender, "metrics"))
    if left_s is None or made >= _MOST_RUNS or not problem.measures_again:
        return None
    unsure = [limit.name for limit in _undecided(tree, contender)] + [
        each.name
        for each in problem.objectives
        if len(_fresh_values(tree, contender, each.name, True)) < _runs_needed(tree, each.name)
    ]
    if not unsure:
        return None
    drifts = any(_varies(tree, name) for name in _paired_names(problem).intersection(unsure))
    runs = MoreRuns.of(
        "metrics", *[tree.baseline] * (drifts and _can_pair(tree, contender)), contender
    )
    return runs if made < _FEWEST_RUNS else runs.within(left_s, 1)


def overruling(tree: Tree, result: Contender) -> CandidateJudged | None:
    """Return what takes a result out, if the runs since its judgement put it beyond a limit."""
    candidate, trial = result
    if not (candidate.written and (found := standing(tree, result)).missed):
        return None
    about = {"trial": trial.number, "challenge": trial.challenge, **dict(found)}
    return candidate.judgement("passing", trial.score, found.shortfall).model_copy(update=about)


def bounds(tree: Tree) -> list[tuple[Limit, float]]:
    """Return each limit with its bound in the metric's units, as far as those are known yet."""
    known = tree.baseline.trial.standing.metrics if tree.problem.limits else {}
    for limit in tree.problem.limits:
        if limit.relative and not tree.baseline.trial.settled:
            value = _value(tree, tree.baseline, limit.name, False)
            known = known if value is None else known | {limit.name: value}
    return [
        (limit, finite(limit.bound * known[limit.name]) if limit.relative else limit.bound)
        for limit in tree.problem.limits
        if limit.name in known or not limit.relative
    ]


def unknown_metric(tree: Tree) -> Reason | None:
    """Every candidate would be beyond a limit on a metric that nothing reports."""
    problem, first = tree.problem, tree.first_passed
    if not (problem.named_metrics and "c000" in tree.candidates and tree.baseline.trial.settled):
        return None
    if first and (names := [n for n in problem.named_metrics if n not in first.standing.metrics]):
        reported = [*first.runs[0].metrics, *problem.own_metrics]
        known = did_you_mean(names[0], reported) or f" There are {', '.join(reported):.500}."
        return Reason("unknown_metric", f"The verifier reports no metric {names[0]!r}.{known}")
    if lost := [limit for limit in problem.limits if limit not in dict(bounds(tree))]:
        return Reason(
            "unknown_metric",
            f"The baseline gives no {lost[0].name} for the limit {lost[0]}. Mend it, or state the"
            " limit as a plain number.",
        )
    return None


def _paired_names(problem: Problem) -> set[str]:
    absolute = {each.name for each in problem.limits if not each.relative}
    relative = {each.name for each in problem.limits if each.relative}
    return {each.name for each in problem.objectives} - absolute | relative


def _can_pair(tree: Tree, contender: Contender) -> bool:
    baseline = tree.baseline
    return contender != baseline and bool(baseline.trial.runs) and baseline.trial.score is not None


def _varies(tree: Tree, name: str) -> bool:
    return tree.is_noisy if name in ("score", tree.problem.metric) else name in tree.varying


def _runs_needed(tree: Tree, name: str) -> int:
    """A metric that has not varied needs one fresh run, and `code_bytes` needs none."""
    return _FEWEST_RUNS if _varies(tree, name) else int(name != CODE_BYTES)


def _undecided(tree: Tree, contender: Contender) -> list[Limit]:
    def is_undecided(limit: Limit, bound: float) -> bool:
        fresh = _fresh_values(tree, contender, limit.name, limit.relative)
        value = _value(tree, contender, limit.name, limit.relative)
        if value is None or len(fresh) >= _MOST_RUNS:
            return False
        is_far = not (bound and 1 / _CLEAR_FACTOR < value / bound < _CLEAR_FACTOR)
        is_sure = is_far or not _varies(tree, limit.name)
        if is_sure and (fresh or limit.miss(value, bound)):
            return False
        if len(fresh) < _FEWEST_RUNS:
            return len(fresh) < _runs_needed(tree, limit.name)
        return abs(mean(fresh) - bound) < margin_of_error(fresh, _CONFIDENCE)

    limits = bounds(tree) if tree.problem.measures_again else []
    return [limit for limit, bound in limits if is_undecided(limit, bound)]


def _value(tree: Tree, contender: Contender, name: str, paired: bool) -> float | None:
    if fresh := name != CODE_BYTES and _fresh_values(tree, contender, name, paired):
        return median(fresh)
    return first_value(tree.problem, contender.candidate.files, contender.trial, name)


def first_value(problem: Problem, files: Written, trial: Trial, name: str) -> float | None:
    """By its replicates, before any fresh run."""
    if name == CODE_BYTES and name in problem.own_metrics:
        return files.code_bytes
    runs = [each for each in trial.replicates.values() if each.score is not None]
    if problem.result == "output":  # The best run is the result.
        runs = sorted(runs, key=lambda each: problem.objective.loss(each.score or 0.0))[:1]
    values = [value for run in runs if (value := value_in(run, name, problem)) is not None]
    return median(values) if values else None


def _fresh_values(tree: Tree, contender: Contender, name: str, paired: bool) -> list[float]:
    """With `paired`, each is rescaled by the baseline's run on the same seed, to cancel drift."""
    problem, baseline = tree.problem, tree.baseline.trial
    runs = (
        run for run in contender.trial.confirmations.values() if not (run.together or run.error)
    )
    own = {run.seed: value for run in runs if (value := value_in(run, name, problem)) is not None}
    scale = baseline.standing.metrics.get(name)
    is_paired = paired and name in _paired_names(problem) and _can_pair(tree, contender)
    if not (is_paired and scale and _varies(tree, name)):
        return list(own.values())
    others = ((own[seed], baseline.confirmations.get(seed)) for seed in own)
    both = ((value, value_in(run, name, problem)) for value, run in others if run)
    return [finite(value * (scale / other)) for value, other in both if other]
