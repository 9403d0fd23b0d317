"""The screen of one run: its result, its searches and their jobs. It keeps the run's fold."""

import time
from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Container

from hillclimb_client.live.candidates import CandidatesScreen
from hillclimb_client.live.chart import Chart
from hillclimb_client.live.run_screen import RunScreen, show_jobs
from hillclimb_client.live.run_state import RunFold
from hillclimb_client.live.widgets import Lines, Pane, Rows, plain
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import dollars
from hillclimb_client.views import steering
from hillclimb_client.views.runs import result_rows
from hillclimb_client.views.text import score, table

_HEADER = ("SEARCH", "STATE", "BEST", "EVALUATIONS", "JOBS", "WAITED", "COST", "")


class SearchesScreen(RunScreen):
    def __init__(self, run: Json, listed: Callable[[], Json | None]) -> None:
        """`listed` gives the run's entry in the list of runs."""
        super().__init__(RunFold(run, time.monotonic()))
        self._listed = listed
        self._facts, self._rows = Lines(id="facts"), Rows()
        self._chart, self._jobs = Chart(), Pane("jobs")

    def body(self) -> ComposeResult:
        yield self._facts
        yield self._rows
        yield Container(self._chart, self._jobs, id="progress")

    def on_mount(self) -> None:
        self.start(self._follow)

    def on_rows_selected(self, selected: Rows.Selected) -> None:
        self.app.push_screen(CandidatesScreen(self.fold, selected.key))

    def draw(self) -> None:
        run = self.run
        self.draw_heading()
        facts = [
            ("agent", run["agent"]),
            *(("notice", notice) for notice in run["notices"]),
            *steering.rows(run),
            *(row for row in result_rows(run) if row[0] not in ("verdict", "spent", "result")),
            *steering.model_rows(run),
        ]
        self._facts.show(plain("\n".join(table(facts))))
        header, *lines = table([_HEADER, *map(_cells, run["searches"])])
        by_name = {each["search"]: line for each, line in zip(run["searches"], lines, strict=True)}
        leader = run["best"] and run["best"]["search"]
        self._rows.show(header, list(by_name), lambda name: plain(by_name[name]), leader)
        self._chart.show(self.fold.climb, run)
        show_jobs(self._jobs, run["searches"])

    async def _follow(self) -> None:
        fold, run_id = self.fold, self.fold.status["run_id"]
        while True:
            listed = self._listed()
            async for update in self.daemon.follow(lambda c: c.updates(run_id, after=fold.seq)):
                fold.apply(update, time.monotonic())
            # The stream ends with the run at rest. The list tells when anyone resumes it.
            await self.daemon.until_changed(self._listed, listed)


def _cells(search: Json) -> tuple[str, ...]:
    return (
        search["search"],
        search["state"],
        score(search["best"] and search["best"]["score"]),
        str(search["evaluations"]),
        str(search["parallel_agents"]),
        format_duration(search["waited_s"]),
        dollars(search["cost_usd"]),
        search["reason"] or search["advice"] or "",
    )
