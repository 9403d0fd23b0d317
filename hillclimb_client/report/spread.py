"""How far to trust the scores: the leading trials' replicates, fresh seeds and holdout."""

from collections.abc import Iterator

from hillclimb_client.protocol.connection import Json
from hillclimb_client.report import axes, svg
from hillclimb_client.report.history import TrialData
from hillclimb_client.report.markup import Content, Markup, note, table, tag
from hillclimb_client.report.sources import RunData
from hillclimb_client.views.text import score

_LEADERS = 6
_ROW_HEIGHT = 38
_KINDS = {"replicate": "replicate", "fresh": "fresh seed", "holdout": "holdout"}


def section(run: RunData) -> Content:
    if not run.result:
        return note("Nothing has been scored.")
    finalists = {
        run.history.trials[run.result.search, each["candidate"], each["trial"]]: each
        for each in (run.confirmation["finalists"] if run.confirmation else ())
    }
    rows = {trial: _scores(trial, finalists.get(trial)) for trial in _leaders(run, [*finalists])}
    error = run.status["best"]["holdout_error"]
    failure = note(error and f"The result failed on the holdout: {error}")
    if all(len(scores) < 2 for scores in rows.values()):
        return failure, note(
            "No trial has had two different scores, and none has a holdout score, so there is no"
            " spread to show."
        )
    everything = [each for scores in rows.values() for each in scores]
    landmarks = [each for t in rows for each in (t.score, t.holdout) if each is not None]
    axis = axes.score_axis([value for _, value in everything], run.objective, landmarks)
    keys = [(kind, text) for kind, text in _KINDS.items() if kind in dict(everything)]
    keys += [("beyond", "off the scale")] * any(axis.side(value) for _, value in everything)
    heights = {trial: (number + 0.5) * _ROW_HEIGHT for number, trial in enumerate(rows)}
    return (
        failure,
        svg.legend([*keys, ("median", "median")]),
        svg.chart(
            f"{run.status['metric']} of the leading trials" + " (logarithmic)" * axis.log,
            axis,
            [(y, trial.name) for trial, y in heights.items()],
            len(rows) * _ROW_HEIGHT,
            (_marks(trial, rows[trial], axis, y) for trial, y in heights.items()),
        ),
        table(
            "numbers",
            ("Trial", "Median", "Range", "Fresh seeds", "Holdout", "Flags"),
            [_numbers(run, trial, finalists.get(trial)) for trial in rows],
        ),
    )


def _leaders(run: RunData, finalists: list[TrialData]) -> list[TrialData]:
    scored = [trial for trial in run.history.judged if trial.score is not None]
    ranked = sorted(scored, key=lambda trial: run.objective.loss(trial.adjusted_score or 0.0))
    wanted = {*ranked[:_LEADERS], *finalists, run.result, run.baseline}
    return [trial for trial in ranked if trial in wanted]


def _scores(trial: TrialData, finalist: Json | None) -> list[tuple[str, float]]:
    # The verdict's runs are the latest.
    fresh = trial.confirmations[::-1][: finalist["replicates"]] if finalist else []
    holdout = [] if trial.holdout is None else [trial.holdout]
    groups = zip(_KINDS, (trial.replicates, fresh, holdout), strict=True)
    return [(kind, value) for kind, group in groups for value in group]


def _marks(
    trial: TrialData, scores: list[tuple[str, float]], axis: axes.Axis, y: float
) -> Iterator[Markup]:
    median = trial.score or 0.0
    low, high = (svg.percent(axis.place(end([median, *trial.replicates]))) for end in (min, max))
    yield svg.rule("grid", y)
    yield tag("line.range", x1=low, x2=high, y1=y, y2=y)
    if not axis.side(median):
        x = svg.percent(axis.place(median))
        yield tag("line.median", x1=x, x2=x, y1=y - 9, y2=y + 9)
    offsets = {"replicate": 0, "fresh": 9, "holdout": -9}
    for kind, value in scores:
        shape = "beyond" if axis.side(value) else kind
        yield svg.dot(
            shape, axis.place(value), y + offsets[kind], f"{_KINDS[kind]}: {score(value)}"
        )


def _numbers(run: RunData, trial: TrialData, finalist: Json | None) -> list[Content]:
    role = "result" if trial is run.result else "baseline" if trial is run.baseline else None
    fresh = finalist and (
        "failed"
        if finalist["score"] is None
        else f"{finalist['score']:.6g} (SD {finalist['spread']:.2g})"
    )
    several = len(trial.replicates) > 1
    return [
        (trial.name, role and tag("span.badge", role)),
        score(trial.score),
        f"{max(trial.replicates) - min(trial.replicates):.3g}" if several else None,
        fresh or None,
        None if trial.holdout is None else score(trial.holdout),
        ", ".join(sorted(trial.flags)),
    ]
