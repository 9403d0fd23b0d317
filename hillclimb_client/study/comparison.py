"""Each group's mean result with its interval, and which groups differ beyond chance."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.statistics import (
    margin_of_error,
    mean,
    standard_deviation,
    t_quantile,
)
from hillclimb_client.views.status_figures import leading_search, objective

RISK = 0.05
# Results with few values agree by chance, so two runs that agree say nothing of the spread.
_FEWEST_RUNS = 3


def runs_of(study_id: str, runs: Sequence[Json]) -> list[Json]:
    return [run for run in runs if (run.get("study") or {}).get("id") == study_id]


def compare(runs: Sequence[Json]) -> Json:
    """Return the JSON of `hillclimb study`, for its runs' statuses."""
    by_group: dict[int, list[Json]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run["study"]["group"], run["study"]["repeat"])):
        by_group[run["study"]["group"]].append(run)
    scores = _scores([run for run in runs if run["state"] == "completed"])
    groups = [_group(own, scores) for own in by_group.values()]
    firsts = [own[0] for own in by_group.values()]
    if len({run["source"] for run in firsts}) > len({run["problem"] for run in firsts}):
        groups = [{**g, "problem": run["source"]} for g, run in zip(groups, firsts, strict=True)]
    pairs = [
        (a, b)
        for a, b in itertools.combinations(range(len(groups)), 2)
        if _scale(firsts[a]) == _scale(firsts[b])
    ]
    return {
        "study_id": runs[0]["study"]["id"],
        "groups": groups,
        "differences": [_difference(groups, a, b, firsts[a], RISK / len(pairs)) for a, b in pairs],
        "cost_usd": sum(run["spent"]["cost_usd"] for run in runs),
    }


def _scale(run: Json) -> tuple[object, ...]:
    return run["source"], run["metric"], run["higher_is_better"]


def _scores(runs: Sequence[Json]) -> dict[str, float]:
    """Noisy runs were measured at different times, so each counts by its ratio to the baseline."""
    scores = {run["run_id"]: run["best"]["score"] for run in runs}
    for scale in {_scale(run) for run in runs if run["best"]["noisy"]}:
        alike = [run for run in runs if _scale(run) == scale]
        firsts = [leading_search(run)["baseline"]["first_score"] for run in alike]
        gains = [run["best"]["relative_gain"] for run in alike]
        if None not in firsts + gains:
            usual = mean(firsts)
            for run, gain in zip(alike, gains, strict=True):
                scores[run["run_id"]] = objective(run).improved(usual, gain * abs(usual))
    return scores


def _group(runs: list[Json], scores: dict[str, float]) -> Json:
    own = [scores[run["run_id"]] for run in runs if run["run_id"] in scores]
    middle = mean(own) if own else None
    margin = margin_of_error(own, 1 - RISK) if own[1:] else None
    return {
        "problem": runs[0]["problem"],
        "settings": runs[0]["study"]["settings"],
        "metric": runs[0]["metric"],
        "higher_is_better": runs[0]["higher_is_better"],
        "runs": [run["run_id"] for run in runs],
        "scores": own,
        "mean": middle,
        "low": None if margin is None else mean(own) - margin,
        "high": None if margin is None else mean(own) + margin,
        "evaluations": mean([run["spent"]["evaluations"] for run in runs]),
        "cost_usd": mean([run["spent"]["cost_usd"] for run in runs]),
    }


def _difference(groups: list[Json], a: int, b: int, like: Json, risk: float) -> Json:
    """Welch's interval for B's mean less A's. All of a study's intervals share the risk."""
    samples = groups[a]["scores"], groups[b]["scores"]
    found = {"a": a, "b": b, "mean": None, "low": None, "high": None, "better": None}
    # The runs that failed may be the ones that would have done worst.
    is_whole = all(len(groups[each]["scores"]) == len(groups[each]["runs"]) for each in (a, b))
    if not is_whole or min(map(len, samples)) < _FEWEST_RUNS:
        return found
    errors = [standard_deviation(each) / math.sqrt(len(each)) for each in samples]
    gap, margin = mean(samples[1]) - mean(samples[0]), 0.0
    if error := math.hypot(*errors):
        shares = ((e / error) ** 4 / (len(s) - 1) for e, s in zip(errors, samples, strict=True))
        margin = t_quantile(1 - risk, max(int(1 / sum(shares) + 1e-9), 1)) * error
    is_real = abs(gap) > margin and not math.isclose(*map(mean, samples), rel_tol=1e-12)
    better = (b if objective(like).beats(gap, 0) else a) if is_real else None
    return found | {"mean": gap, "low": gap - margin, "high": gap + margin, "better": better}
