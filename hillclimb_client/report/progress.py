"""The progress chart: each trial and the best score so far, against time, evaluations and cost."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hillclimb_client.protocol.objective import Objective
from hillclimb_client.protocol.wording import clip, count
from hillclimb_client.report import axes, svg
from hillclimb_client.report.history import Spending, TrialData, records
from hillclimb_client.report.markup import Content, Markup, note, tag
from hillclimb_client.report.sources import RunData
from hillclimb_client.views.text import score
from hillclimb_client.views.verdicts import challenge

_HEIGHT = 300
_TEXT_HEIGHT = 15
# Below the scores lies a strip for the trials that have none.
_STRIP = 30
# In a crowded chart, one dot stands for all in a cell of this grid.
_CELLS_ACROSS = 250
_CELL_HEIGHT = 3
_COLUMNS = 1000
_ADJUSTED = "Scores are noisy: dots are first scores, and the line follows the leaders' pairs."
_ARROWS = {-1: "↓ ", 0: "", 1: "↑ "}

# In the order of `Spending`'s fields.
_MEASURES: Sequence[tuple[str, Callable[[float], axes.Axis]]] = (
    ("time", axes.time_axis),
    ("evaluations", axes.count_axis),
    ("dollars", axes.dollar_axis),
)
_KINDS = {
    "scored": "candidate",
    "tuned": "tune trial",
    "missed": "beyond a limit",
    "rejected": "rejected",
    "beyond": "off the scale",
    "failed": "buggy or failing",
    "abandoned": "abandoned",
}


@dataclass
class _Line:
    """A run, or one search of a run that has the page to itself."""

    name: str
    colour: str
    run: RunData
    trials: list[TrialData]

    def records(self) -> dict[TrialData, float]:
        return records(self.trials, self.run.objective)

    @property
    def spent(self) -> Spending:
        spent = self.run.status["spent"]
        return Spending(self.run.status["elapsed_s"], spent["evaluations"], spent["cost_usd"])


def section(runs: Sequence[RunData]) -> Content:
    """Runs share their charts only if their scores mean the same."""
    problems: dict[tuple[str, str, Objective], list[_Line]] = {}
    for line in _lines(runs):
        status = line.run.status
        scale = status["problem"], status["metric"], line.run.objective
        problems.setdefault(scale, []).append(line)
    return [
        (tag("h3", problem) if len(problems) > 1 else None, _Climb(lines, metric, objective).draw())
        for (problem, metric, objective), lines in problems.items()
    ]


def _lines(runs: Sequence[RunData]) -> list[_Line]:
    if len(runs) > 1:
        return [_Line(run.id, svg.colour(n), run, run.history.judged) for n, run in enumerate(runs)]
    (run,) = runs
    searches: dict[str, list[TrialData]] = {each["search"]: [] for each in run.status["searches"]}
    for trial in run.history.judged:
        searches[trial.search].append(trial)
    return [_Line(name, svg.colour(n), run, own) for n, (name, own) in enumerate(searches.items())]


class _Climb:
    def __init__(self, lines: Sequence[_Line], metric: str, objective: Objective) -> None:
        self._lines = lines
        self._title = f"{metric} ({objective.direction} is better)"
        self._trials = [trial for line in lines for trial in line.trials]
        self._crowded = len(self._trials) > svg.MOST_MARKS
        self._references: Mapping[str, float] = {
            label: value
            for line in lines
            for label, value in line.run.setup["problem"]["chart_baselines"].items()
        }
        self._scores = [trial.score for trial in self._trials if trial.score is not None]
        self._height = _HEIGHT if self._scores else 0
        marked = (trial for line in lines for trial in (line.run.baseline, line.run.result))
        landmarks = [*self._references.values(), *(each.score or 0.0 for each in marked if each)]
        # A rejected cheat would flatten all else.
        kept = [t.score for t in self._trials if t.score is not None and not t.rejected]
        self._axis = axes.score_axis(kept or self._scores or [0.0], objective, landmarks)

    def draw(self) -> Content:
        if not self._trials:
            return note("Nothing has been scored.")
        priced = any(line.spent.dollars for line in self._lines)
        kinds = Counter(map(self._kind, self._trials))
        alone = len(self._lines) == 1
        names = ["best so far"] if alone else [line.name for line in self._lines]
        keys = [
            (f"line.{line.colour}", name)
            for line, name in zip(self._lines, names, strict=True)
            if self._scores
        ]
        tint = f".{self._lines[0].colour}" if alone else ""
        keys += [(kind + tint, text) for kind, text in _KINDS.items() if kinds[kind]]
        keys += [("result", "the result")] if self._scores else []
        off_scale = sum(bool(self._axis.side(each)) for each in self._scores)
        beyond = f"Off the scale, and drawn at its edge: {count(off_scale, 'score')}."
        thinned = (
            f"Thinned: of {len(self._trials):,} dots, those that would cover each other are drawn"
            " once, and only new bests have tooltips."
        )
        charts = map(self._chart, range(len(_MEASURES) - (not priced)))
        return (
            svg.legend(keys),
            tag("div.charts" + ".crowded" * self._crowded, charts),
            note(
                None if self._scores else "Nothing has been scored.",
                _ADJUSTED if any(trial.challenge for trial in self._trials) else None,
                "The scale is logarithmic." if self._axis.log else None,
                beyond if off_scale else None,
                thinned if self._crowded else None,
                None if priced else "No call had a price, so there is no chart against dollars.",
            ),
        )

    def _chart(self, measure: int) -> Markup:
        name, make_axis = _MEASURES[measure]
        across = make_axis(max(line.spent[measure] for line in self._lines))
        ticks = self._axis.labels if self._scores else []
        rows = [(self._height * (1 - share), text) for share, text in ticks]
        grid = [svg.rule("grid", y) for y, _ in rows]
        strip = _STRIP if len(self._scores) < len(self._trials) else 0
        rows += [(self._y(None), "no score")] if strip else []
        return svg.chart(
            f"{self._title} against {name}",
            across,
            rows,
            self._height + strip,
            grid,
            svg.rule("edge", self._height),
            (tag(f"g.{line.colour}", self._marks(line, across, measure)) for line in self._lines),
            self._reference_lines() if self._scores else None,
        )

    def _marks(self, line: _Line, across: axes.Axis, measure: int) -> Iterator[Markup]:
        def share(trial: TrialData) -> float:
            return across.place(trial.spent[measure])

        records, taken = line.records(), set()
        for trial in line.trials:
            kind, x, y = self._kind(trial), share(trial), self._y(trial.score)
            cell = kind, round(x * _CELLS_ACROSS), y // _CELL_HEIGHT
            if not (self._crowded and cell in taken):
                taken.add(cell)
                tip = tip_of(trial) if trial in records or not self._crowded else None
                yield svg.dot(kind, x, y, tip)
        if records:
            corners = [(share(trial), self._y(best)) for trial, best in records.items()]
            yield _steps(corners, across.place(line.spent[measure]))
        if (result := line.run.result) and result in line.trials:
            yield svg.dot("result", share(result), self._y(result.score), tip_of(result))

    def _reference_lines(self) -> Iterator[Markup]:
        """A label stands on its line, or else hangs below the label before it."""
        text_y = -_TEXT_HEIGHT - 2.0
        for label, value in sorted(self._references.items(), key=lambda each: -each[1]):
            y, side = self._y(value), self._axis.side(value)
            if not side:
                yield svg.rule("reference", y)
            free_y = text_y + _TEXT_HEIGHT
            text_y = y - 5 if y - 5 >= free_y else max(y + 13, free_y)
            text = f"{_ARROWS[side]}{clip(label, 24)} {score(value)}"
            yield tag("text.reference", text, x=svg.percent(0.02), y=text_y)

    def _y(self, value: float | None) -> float:
        if value is None:
            return self._height + _STRIP / 2
        return self._height * (1 - self._axis.place(value))

    def _kind(self, trial: TrialData) -> str:
        if trial.score is None:
            return "abandoned" if trial.status == "abandoned" else "failed"
        if trial.rejected or trial.missed:
            return "rejected" if trial.rejected else "missed"
        if self._axis.side(trial.score):
            return "beyond"
        return "tuned" if trial.number else "scored"


def _steps(corners: Sequence[tuple[float, float]], end: float) -> Markup:
    # Of the corners in one column, the last is enough.
    columns = {round(share * _COLUMNS): y for share, y in corners}
    start = f"M{min(columns)} {corners[0][1]:.1f}"
    steps = "".join(f"H{x}V{y:.1f}" for x, y in columns.items())
    path = tag("path.best", d=f"{start}{steps}H{end * _COLUMNS:.0f}")
    return svg.stretched(_COLUMNS, _HEIGHT, path)


def tip_of(trial: TrialData) -> str:
    parent = f" of {trial.parent}" if trial.parent else ""
    outcome = trial.status if trial.score is None else score(trial.score)
    remarks = [challenge(trial.challenge), clip(trial.reason or "", 120), *sorted(trial.flags)]
    return "\n".join(filter(None, [f"{trial.name}, {trial.operator}{parent}: {outcome}", *remarks]))
