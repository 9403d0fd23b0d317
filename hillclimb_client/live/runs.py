"""The first screen of `watch`: the user's runs."""

import time

from textual.app import ComposeResult
from textual.content import Content

from hillclimb_client.live.searches import SearchesScreen
from hillclimb_client.live.steering import SteeringScreen
from hillclimb_client.live.widgets import STATE_STYLES, Rows, end_of, plain
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import count
from hillclimb_client.views.runs import FIRST_RUN, listing
from hillclimb_client.views.status_figures import advanced


class RunsScreen(SteeringScreen):
    def __init__(self, opened: Json | None = None) -> None:
        """`opened` is the status of a run to open at once."""
        super().__init__()
        self._opened = opened
        # Newest first. None until the daemon has answered.
        self._runs: dict[str, Json] | None = None
        self._listed_at = 0.0
        self._rows = Rows()

    @property
    def run(self) -> Json | None:
        return self._listed(self._rows.current or "")

    def body(self) -> ComposeResult:
        yield self._rows

    def on_mount(self) -> None:
        self.start(self._follow, vital=True)
        if self._opened:
            self._open(self._opened)

    def on_rows_selected(self, selected: Rows.Selected) -> None:
        if run := self._listed(selected.key):
            self._open(run)

    def draw(self) -> None:
        if (runs := self._runs) is None:
            return
        running = sum(run["state"] == "running" for run in runs.values())
        self.heading.show(plain(f"{count(len(runs), 'run')}, {running} running", "bold"))
        shown = [advanced(run, self.daemon.now() - self._listed_at) for run in runs.values()]
        header, *lines = _fitted(shown, self.size.width - 1)
        by_id = dict(zip(runs, lines, strict=True))

        def row(run_id: str) -> Content:
            state, line = runs[run_id]["state"], by_id[run_id]
            return plain(line).highlight_regex(f" {state} ", style=STATE_STYLES.get(state, ""))

        self._rows.show(header, list(runs), row)

    async def _follow(self) -> None:
        async for runs in self.daemon.follow(lambda client: client.run_updates()):
            self._runs = {run["run_id"]: run for run in reversed(runs)}
            self._listed_at = time.monotonic()

    def _listed(self, run_id: str) -> Json | None:
        return (self._runs or {}).get(run_id)

    def _open(self, run: Json) -> None:
        self._rows.picked = run_id = run["run_id"]
        self.app.push_screen(SearchesScreen(run, lambda: self._listed(run_id)))


def _fitted(runs: list[Json], width: int) -> list[str]:
    """Return the lines of `list`, with shorter ids if they are too wide."""
    if not runs:
        return [f"No runs yet. To begin: hillclimb {FIRST_RUN}"]
    lines = listing({"runs": runs}).split("\n")
    if (excess := max(map(len, lines)) - width) <= 0:
        return lines
    room = max(len(run["run_id"]) for run in runs) - excess
    cut = [{**run, "run_id": end_of(run["run_id"], room)} for run in runs]
    return listing({"runs": cut}).split("\n")
