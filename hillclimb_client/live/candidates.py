"""The screen of one search: its tree of candidates."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content

from hillclimb_client.live.candidate import CandidateScreen
from hillclimb_client.live.chart import Chart
from hillclimb_client.live.run_screen import RunScreen, show_jobs
from hillclimb_client.live.run_state import CandidateFold, RunFold
from hillclimb_client.live.steering import CANDIDATE_KEYS
from hillclimb_client.live.widgets import STATE_STYLES, Pane, Rows, plain
from hillclimb_client.protocol.wording import clip
from hillclimb_client.views.text import score

_FEWER_COLUMNS = "{status:<10} {score:<14} "
_COLUMNS = "{parent:<7} {operator:<9} " + _FEWER_COLUMNS
_ALL_COLUMNS_FROM = 80
_REMARK_WIDTH = 300


class CandidatesScreen(RunScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("b", "best", "best"), *CANDIDATE_KEYS]

    def __init__(self, fold: RunFold, search: str) -> None:
        super().__init__(fold)
        self._search_name, self._search = search, fold.searches[search]
        self._rows, self._chart, self._jobs = Rows(), Chart(), Pane("jobs")

    def body(self) -> ComposeResult:
        yield self._rows
        yield Container(self._chart, self._jobs, id="progress")

    def on_rows_selected(self, selected: Rows.Selected) -> None:
        candidate = self._search.candidates[selected.key]
        self.app.push_screen(CandidateScreen(self.fold, candidate))

    def action_best(self) -> None:
        self._rows.picked = None
        self.draw()

    def action_focus_search(self) -> None:
        if name := self._rows.current:
            self.toggle_focus(self._search.candidates[name])

    def action_reject(self) -> None:
        if name := self._rows.current:
            self.toggle_rejection(self._search.candidates[name])

    def draw(self) -> None:
        run = self.run
        status = next(each for each in run["searches"] if each["search"] == self._search_name)
        best = status["best"] and status["best"]["candidate"]
        tags = {
            m["candidate"]: "front"
            for m in run.get("front", ())
            if m["search"] == self._search_name
        }
        tags[status.get("focus")] = "focus"
        branches = self._search.tree.rows()
        width = max(map(len, branches.values()), default=0) + len("● c10000  ")
        columns = _COLUMNS if self.size.width >= _ALL_COLUMNS_FROM else _FEWER_COLUMNS

        def row(name: str) -> Content:
            candidate = self._search.candidates[name]
            return _row(candidate, branches[name], width, columns, name == best, tags.get(name))

        self.draw_heading(self._search_name)
        titles = columns.format(
            parent="PARENT", operator="OPERATOR", status="STATUS", score="SCORE"
        )
        self._rows.show("CANDIDATE".ljust(width) + titles, list(branches), row, best)
        self._chart.show(self._search.climb, run)
        show_jobs(self._jobs, [status])


def _row(
    candidate: CandidateFold, branch: str, width: int, columns: str, is_best: bool, tag: str | None
) -> Content:
    node = "★" if is_best else "●" if candidate.parent else "◆"
    cells = columns.format(
        parent=candidate.parent or "",
        operator=candidate.operator,
        status=candidate.shown_status,
        score=score(candidate.score),
    )
    style = "bold $success" if is_best else STATE_STYLES.get(candidate.shown_status, "")
    marks = candidate.marks
    return Content.assemble(
        plain(branch, "dim"),
        plain(f"{node} {candidate.id}".ljust(width - len(branch)) + cells, style),
        plain(f"{tag}  " if tag else "", "bold $secondary"),
        plain(marks and f"{marks}  ", "bold $warning"),
        plain(f"{candidate.trials} trials  " * (candidate.trials > 1)),
        plain(clip(candidate.remark, _REMARK_WIDTH), "dim"),
    )
