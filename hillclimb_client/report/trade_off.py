"""The score against each metric that has a limit or is an objective, with the front."""

from collections.abc import Iterator

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import count
from hillclimb_client.report import axes, svg
from hillclimb_client.report.history import TrialData
from hillclimb_client.report.markup import Content, Markup, note, table, tag
from hillclimb_client.report.progress import tip_of
from hillclimb_client.report.sources import RunData
from hillclimb_client.views.steering import member_rows
from hillclimb_client.views.text import values

_HEIGHT, _COLUMNS = 300, 1000
_KINDS = {
    "member": "on the front",
    "scored": "candidate",
    "missed": "beyond a limit",
    "result": "the result",
}


def section(run: RunData) -> Content:
    problem, status = run.setup["problem"], run.status
    names = dict.fromkeys(
        each["name"] for each in problem.get("objectives", []) + problem.get("limits", [])
    )
    trials = [t for t in run.history.judged if t.score is not None and t.metrics and not t.rejected]
    charts = [_Chart(run, name, trials) for name in names if any(name in t.metrics for t in trials)]
    if not charts:
        return None
    kinds = {chart.kind(trial) for chart in charts for trial in trials} | {"result"}
    left_out = sum(chart.left_out for chart in charts)
    keys = [(kind, text) for kind, text in _KINDS.items() if kind in kinds]
    return tag(
        "div.trade-off",
        svg.legend(keys),
        tag("div.charts", (chart.draw() for chart in charts)),
        note(
            f"Limits: {', '.join(status['require'])}." if status["require"] else None,
            f"Off the scale, and left out: {count(left_out, 'dot')}." if left_out else None,
        ),
        _members(status) if status["front"] else None,
    )


class _Chart:
    def __init__(self, run: RunData, name: str, trials: list[TrialData]) -> None:
        self._run, self._name = run, name
        self._trials = [each for each in trials if name in each.metrics]
        keys = ((each["search"], each["candidate"], each["trial"]) for each in run.status["front"])
        self._front = dict.fromkeys(run.history.trials[key] for key in keys)
        self._bounds = list(self._bounds_of(name))
        marked = [each for each in (*self._front, run.result, run.baseline) if each in self._trials]
        self._across = axes.axis_around(
            [each.metrics[name] for each in marked if each] + self._bounds,
            [each.metrics[name] for each in self._trials],
        )
        self._down = axes.axis_around(
            [each.adjusted_score or 0.0 for each in marked if each],
            [each.adjusted_score or 0.0 for each in self._trials],
        )
        shown = [
            each
            for each in self._trials
            if not (
                self._across.side(each.metrics[name]) or self._down.side(each.adjusted_score or 0)
            )
        ]
        self._trials, self.left_out = shown, len(self._trials) - len(shown)

    def kind(self, trial: TrialData) -> str:
        return "member" if trial in self._front else "missed" if trial.missed else "scored"

    def draw(self) -> Markup:
        run, rows = self._run, [(_HEIGHT * (1 - at), text) for at, text in self._down.labels]
        # Of a long run, the latest others are enough.
        others = [each for each in self._trials if each not in self._front][-svg.MOST_MARKS :]
        places = (svg.percent(self._across.place(bound)) for bound in self._bounds)
        return svg.chart(
            f"{run.status['metric']} ({run.objective.direction} is better) against {self._name}",
            self._across,
            rows,
            _HEIGHT,
            (svg.rule("grid", y) for y, _ in rows),
            svg.rule("edge", _HEIGHT),
            (tag("line.reference", x1=x, x2=x, y1=0, y2=_HEIGHT) for x in places),
            self._steps(),
            (self._dot(self.kind(each), each) for each in (*others, *self._front)),
            self._dot("result", run.result) if run.result in self._trials and run.result else None,
        )

    def _bounds_of(self, name: str) -> Iterator[float]:
        baseline = next(
            (t.metrics.get(name) for t in self._trials if t.operator == "baseline"), None
        )
        for limit in self._run.setup["problem"]["limits"]:
            if limit["name"] == name and (baseline or not limit["relative"]):
                yield limit["bound"] * (baseline if limit["relative"] else 1)

    def _place(self, trial: TrialData) -> tuple[float, float]:
        y = _HEIGHT * (1 - self._down.place(trial.adjusted_score or 0.0))
        return self._across.place(trial.metrics[self._name]), y

    def _dot(self, kind: str, trial: TrialData) -> Markup:
        return svg.dot(kind, *self._place(trial), f"{tip_of(trial)}\n{values(trial.metrics, 6)}")

    def _steps(self) -> Markup | None:
        """Only with one further objective is the front a line."""
        objectives = self._run.setup["problem"]["objectives"]
        if [each["name"] for each in objectives] != [self._name] or not self._front:
            return None
        (x, y), *others = map(self._place, self._front)
        steps = "".join(f"V{y:.1f}H{x * _COLUMNS:.0f}" for x, y in others)
        return svg.stretched(
            _COLUMNS, _HEIGHT, tag("path.best", d=f"M{x * _COLUMNS:.0f} {y:.1f}{steps}")
        )


def _members(status: Json) -> Markup:
    names = list(status["front"][0]["metrics"])
    rows = member_rows(status["front"], 120)
    return table("runs", ("On the front", status["metric"], *names, "Parameters", "Note"), rows)
