"""The page of a study: its table, and each group's best against evaluations and dollars."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.objective import Objective
from hillclimb_client.protocol.statistics import mean
from hillclimb_client.report import axes, svg
from hillclimb_client.report.history import History, records
from hillclimb_client.report.markup import Content, Markup, note, table, tag
from hillclimb_client.views import studies
from hillclimb_client.views.status_figures import objective

_HEIGHT, _COLUMNS = 300, 250
# By their place in `Spending`.
_MEASURES = {1: ("evaluations", axes.count_axis), 2: ("dollars", axes.dollar_axis)}


class _Curve(NamedTuple):
    """One run's best so far, at each point where it changed."""

    spent: list[float]
    best: list[float]

    @classmethod
    def of(cls, history: History, measure: int, by: Objective) -> "_Curve":
        found = records(history.judged, by)
        return cls([trial.spent[measure] for trial in found], list(found.values()))

    def at(self, spent: float) -> float | None:
        place = bisect.bisect_right(self.spent, spent)
        return self.best[place - 1] if place else None


def summary(study: Json) -> Content:
    heads = [each.capitalize() for each in studies.HEADER]
    rows = [
        ((svg.swatch(f"line.{svg.colour(number)}"), name), *cells)
        for number, (name, *cells) in enumerate(studies.rows(study))
    ]
    return table("groups", heads, rows), (tag("p", each) for each in studies.findings(study))


def charts(study: Json, histories: dict[str, History]) -> Content:
    problems: dict[tuple[str, str], dict[int, Json]] = {}
    for number, group in enumerate(study["groups"]):
        problems.setdefault((group["problem"], group["metric"]), {})[number] = group
    measures = list(_MEASURES)[: 1 + bool(study["cost_usd"])]
    return (
        [
            (
                tag("h3", problem),
                svg.legend(
                    (f"line.{svg.colour(n)}", f"{studies.name(n)} {studies.settings(group)}")
                    for n, group in groups.items()
                ),
                tag("div.charts", (_chart(groups, histories, each) for each in measures)),
            )
            for (problem, _), groups in problems.items()
        ],
        note(
            "A line is the mean of a group's best so far. Its band reaches from the worst run to"
            " the best.",
            None
            if study["cost_usd"]
            else "No call had a price, so there is no chart against dollars.",
        ),
    )


def _chart(groups: dict[int, Json], histories: dict[str, History], measure: int) -> Content:
    first, (name, make_axis) = next(iter(groups.values())), _MEASURES[measure]
    own = {number: [histories[run] for run in group["runs"]] for number, group in groups.items()}
    ends = {
        number: max((t.spent[measure] for each in runs for t in each.judged), default=0)
        for number, runs in own.items()
    }
    curves = {
        number: [curve for h in runs if (curve := _Curve.of(h, measure, objective(first))).best]
        for number, runs in own.items()
    }
    scores = [best for runs in curves.values() for curve in runs for best in curve.best]
    if not (scores and (most := max(ends.values()))):
        return note(f"There is nothing to draw against {name}.")
    across, down = make_axis(most), axes.axis_around(scores, [])
    rows = [(_HEIGHT * (1 - share), text) for share, text in down.labels]
    lines = (
        tag(f"g.{svg.colour(number)}", _band_and_mean(runs, ends[number], float(across.high), down))
        for number, runs in curves.items()
    )
    title = f"{first['metric']} ({objective(first).direction} is better) against {name}"
    grid = (svg.rule("grid", y) for y, _ in rows)
    return svg.chart(title, across, rows, _HEIGHT, grid, svg.rule("edge", _HEIGHT), lines)


def _band_and_mean(runs: Sequence[_Curve], end: float, width: float, down: axes.Axis) -> Markup:
    def columns() -> Iterator[tuple[int, list[float]]]:
        for column in range(round(_COLUMNS * end / width) + 1):
            found = [each.at(width * column / _COLUMNS) for each in runs]
            if runs and None not in found:
                yield column, [each or 0.0 for each in found]

    def points(values: Iterator[tuple[int, float]]) -> list[str]:
        return [f"{x} {_HEIGHT * (1 - down.place(y)):.1f}" for x, y in values]

    drawn = list(columns())
    low, middle, high = (points((x, of(own)) for x, own in drawn) for of in (min, mean, max))
    band = tag("path.band", d=f"M{'L'.join([*low, *reversed(high)])}Z")
    line = tag("path.best", d=f"M{'L'.join(middle)}")
    return svg.stretched(_COLUMNS, _HEIGHT, (band, line) if drawn else None)
