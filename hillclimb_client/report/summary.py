"""The top of the page: one run's figures, or a table of several runs'."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import count, dollars
from hillclimb_client.report import reproducibility, svg
from hillclimb_client.report.history import TrialData
from hillclimb_client.report.markup import Content, Markup, note, table, tag
from hillclimb_client.report.sources import RunData
from hillclimb_client.views.status_figures import baseline_score, leading_search
from hillclimb_client.views.text import score
from hillclimb_client.views.verdicts import verdict


class _Figure(NamedTuple):
    value: str
    remark: str = ""


def of_one(run: RunData) -> Content:
    status = run.status
    reason = f": {status['reason']}" if status["reason"] else ""
    searches = count(len(status["searches"]), "search", "searches")
    figures = (
        tag("div", tag("dt", name), tag("dd.value", figure.value), tag("dd.note", figure.remark))
        for name, figure in _figures(run).items()
        if figure
    )
    return (
        tag("p.verdict", f"Verdict: {said}") if (said := verdict(status)) else None,
        tag("p.lead", f"{status['problem']} · {status['agent']} · {searches}"),
        tag("p", _state(run), reason),
        map(note, status["notices"]),
        tag("dl.figures", figures),
    )


def of_several(runs: Sequence[RunData]) -> Content:
    def cell(figure: _Figure | None) -> Content:
        return figure and (figure.value, note(figure.remark))

    figures = [_figures(run) for run in runs]
    rows: list[Sequence[Content]] = [
        ("Verdict", *(verdict(run.status) or "-" for run in runs)),
        ("State", *((_state(run), note(run.status["reason"])) for run in runs)),
        ("Problem", *(run.status["problem"] for run in runs)),
        ("Agent", *(run.status["agent"] for run in runs)),
    ]
    for name in figures[0]:
        if any(own := [each[name] for each in figures]):
            rows.append([name, *map(cell, own)])
    for key, settings in reproducibility.differences(runs).items():
        rows.append([tag("code", key), *settings])
    return table("runs", ("", *(label(run, number) for number, run in enumerate(runs))), rows)


def label(run: RunData, number: int) -> Content:
    return svg.swatch(f"line.{svg.colour(number)}"), run.id


def _state(run: RunData) -> Markup:
    return tag("b", run.status["state"].capitalize())


def _figures(run: RunData) -> dict[str, _Figure | None]:
    status, spent, best = run.status, run.status["spent"], run.status["best"]
    statuses = Counter(
        "rejected" if each.rejected else "beyond a limit" if each.missed else each.status
        for each in run.history.judged
        if not each.number
    )
    tune_trials = sum(trial.number > 0 for trial in run.history.judged)
    cost, tokens = dollars(spent["cost_usd"]) if spent["cost_usd"] else "no price", spent["tokens"]
    holdout = best and best["holdout"]
    found = _Figure("-", "nothing has been scored")
    if run.result:
        fresh = _on_fresh_seeds(run)
        found = _Figure(score(best["score"]), f"{status['metric']}{fresh}, by {run.result.name}")
    return {
        "Best": found,
        "Baseline": _baseline(run, run.baseline) if run.baseline else None,
        "Holdout": None if holdout is None else _Figure(score(holdout), _baseline_holdout(run)),
        "Candidates": _Figure(
            f"{statuses.total():,}",
            ", ".join(f"{n:,}\N{NO-BREAK SPACE}{name}" for name, n in statuses.most_common()),
        ),
        "Evaluations": _Figure(
            f"{spent['evaluations']:,}", f"{tune_trials:,} of them tuning" * bool(tune_trials)
        ),
        "Time": _Figure(format_duration(status["elapsed_s"]), _budget(status)),
        "Cost": _Figure(cost, f"{tokens:,} tokens") if tokens or spent["cost_usd"] else None,
    }


def _on_fresh_seeds(run: RunData) -> str:
    return " on fresh seeds" if run.confirmation and run.confirmation["seeds"] else ""


def _budget(status: Json) -> str:
    waited_s = max(search["waited_s"] for search in status["searches"])
    parts = [f"of {format_duration(status['budget_s'])}"] if status["budget_s"] else []
    return ", ".join(parts + [f"{format_duration(waited_s)} waiting"] * (waited_s >= 1))


def _baseline(run: RunData, baseline: TrialData) -> _Figure:
    shown = baseline_score(leading_search(run.status))
    if baseline is run.result:
        return _Figure(score(run.status["best"]["score"]), "nothing has beaten it")
    if shown is None:
        return _Figure(score(baseline.score), "its first score, which is noisy")
    return _Figure(score(shown), _on_fresh_seeds(run).strip())


def _baseline_holdout(run: RunData) -> str:
    holdout = run.baseline.holdout if run.baseline else None
    return "" if holdout is None else f"the baseline's is {score(holdout)}"
