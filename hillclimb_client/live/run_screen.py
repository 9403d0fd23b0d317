"""The base of a run's screens: the run's state, the key to go back, and the heading."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content

from hillclimb_client.live.run_state import RunFold
from hillclimb_client.live.steering import SteeringScreen
from hillclimb_client.live.widgets import STATE_STYLES, Pane, plain, stacked
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import clip
from hillclimb_client.views.runs import activity, result_rows
from hillclimb_client.views.text import table

_REASON_WIDTH = 300
_SHORTEST_PURPOSE = 14


class RunScreen(SteeringScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "app.pop_screen", "back")]

    def __init__(self, fold: RunFold) -> None:
        super().__init__()
        self.fold = fold

    @property
    def run(self) -> Json:
        return self.fold.status_at(self.daemon.now())

    def draw_heading(self, *path: str) -> None:
        run = self.run
        state = plain(run["state"], STATE_STYLES.get(run["state"], ""))
        reason = f" ({clip(run['reason'], _REASON_WIDTH)})" if run["reason"] else ""
        title = plain(" / ".join([run["run_id"], *path]), "bold")
        lines = [Content.assemble(title, "  ", state, plain(reason))]
        results = dict(result_rows(run))
        if verdict := results.get("verdict"):
            lines.append(plain(f"verdict {verdict}", "bold"))
        if spent := results.get("spent"):
            lines.append(plain(f"spent {spent}"))
        self.heading.show(stacked(lines))


def show_jobs(pane: Pane, searches: list[Json]) -> None:
    """Those that wait come first, as the pane may have room for only a few."""
    several = len(searches) > 1
    work = [(search["search"] * several, each) for search in searches for each in search["work"]]
    work.sort(key=lambda pair: (not pair[1]["waits_for"], pair[1]["place"] or 0))
    # What a job waits for matters more than the end of its name.
    others = table([(name, activity(each)) for name, each in work])
    room = max(pane.size.width - max(map(len, others), default=0) - 3, _SHORTEST_PURPOSE)
    lines = table([(name, clip(each["purpose"], room), activity(each)) for name, each in work])
    waits = [bool(each["waits_for"]) for _, each in work]
    places = sum(search["parallel_agents"] for search in searches)
    pane.show(
        stacked(
            plain(line, "$warning" if wait else "") for line, wait in zip(lines, waits, strict=True)
        )
        or plain("None in flight.", "dim"),
        f"Jobs, up to {places}: {waits.count(False)} running, {waits.count(True)} waiting",
    )
