"""The best score so far, over the run's time."""

from bisect import bisect_right

from textual.content import Content
from textual.widget import Widget

from hillclimb_client.live.run_state import Climb
from hillclimb_client.live.widgets import plain, stacked
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.views.status_figures import objective

_EIGHTHS = " ▁▂▃▄▅▆▇█"


def plot(climb: Climb, elapsed_s: float, width: int, height: int) -> list[str]:
    """Return the rows of an area chart from time 0 to `elapsed_s`, scaled to fill them."""
    # Halved, so that the distance between two finite scores is finite too.
    low, high = sorted((climb[0][1] / 2, climb[-1][1] / 2))
    end_s = max(elapsed_s, climb[-1][0])

    def eighths(column: int) -> int:
        known = bisect_right(climb, (column + 1) / width * end_s, key=lambda point: point[0])
        if not known:
            return 0
        fraction = (climb[known - 1][1] / 2 - low) / (high - low) if high > low else 0
        return 1 + round(fraction * (8 * height - 1))

    columns = [eighths(column) for column in range(width)]
    return [
        "".join(_EIGHTHS[min(max(column - 8 * row, 0), 8)] for column in columns)
        for row in reversed(range(height))
    ]


class Chart(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._climb: Climb = []
        self._elapsed_s = 0.0

    def show(self, climb: Climb, run: Json) -> None:
        self.border_title = plain(
            f"Best so far: {run['metric']}, {objective(run).direction} is better", "bold"
        )
        self._climb, self._elapsed_s = climb, run["elapsed_s"]
        self.refresh()

    def render(self) -> Content:
        if not self._climb:
            return plain("Nothing has been scored.", "dim")
        low, high = sorted((self._climb[0][1], self._climb[-1][1]))
        height = max(self.size.height - 1, 2)
        labels = [f"{high:.6g}" if high > low else "", *[""] * (height - 2), f"{low:.6g}"]
        margin = max(map(len, labels))
        width = max(self.size.width - margin - 2, 2)
        rows = [
            plain(f"{label:>{margin}} {'┤' if label else '│'}", "dim") + plain(row, "$secondary")
            for label, row in zip(
                labels, plot(self._climb, self._elapsed_s, width, height), strict=True
            )
        ]
        axis = f"{'':{margin}} 0s {format_duration(self._elapsed_s):>{width - 2}}"
        return stacked([*rows, plain(axis, "dim")])
