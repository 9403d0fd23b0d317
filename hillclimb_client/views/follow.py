"""A run's progress as it happens: each new best, above a bar where there is a terminal."""

import math
import time
from collections.abc import Iterator
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import clip, count, escaped, spending
from hillclimb_client.views.status_figures import adjusted_score, advanced, objective
from hillclimb_client.views.steering import rejected
from hillclimb_client.views.text import score, time_used, values
from hillclimb_client.views.verdicts import challenge, suspicion

_BAR_WIDTH = 20
# Without a terminal, the bar is printed as a line this many times in a run.
_PRINTED_BARS = 5


def follow(updates: Iterator[Json], status: Json, to_stderr: bool) -> Json:
    """Return the run's last status."""
    # In a notebook, Rich would make an HTML block of each line.
    plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji", "force_jupyter"), False)
    console = Console(stderr=to_stderr, soft_wrap=True, **plain)
    progress = _Progress(console, status)
    if not progress.has_bar:
        return progress.consume(updates)
    # Seldom, because drawing takes time from the cores that are being measured on.
    with Live(console=console, get_renderable=progress.bar, refresh_per_second=2, transient=True):
        return progress.consume(updates)


class _Progress:
    def __init__(self, console: Console, status: Json) -> None:
        self._console = console
        # A notebook's kernel sets FORCE_COLOR, but cannot redraw a line.
        self.has_bar = console.is_interactive and console.file.isatty()
        self._status = status
        self._received_at = time.monotonic()
        self._best: float | None = None
        self._notes: dict[tuple[str, int], str] = {}
        self._printed_bars = 0
        self._baselines_output = ""
        self._reason: str | None = None
        # The searches that are measuring pairs for their verdict.
        self._concluding: set[str] = set()

    def consume(self, updates: Iterator[Json]) -> Json:
        for update in updates:
            for event in update.get("events", ()):
                self._on_event(event)
            if "status" in update:
                self._on_status(update["status"])
        return self._status

    def bar(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        row.add_column(width=_BAR_WIDTH)
        row.add_column(no_wrap=True)
        queued = self._status["state"] == "queued"
        bar = ProgressBar(total=1, completed=self._fraction(), width=_BAR_WIDTH, pulse=queued)
        row.add_row(bar, Text(escaped(self._summary()), no_wrap=True, overflow="ellipsis"))
        return row

    def _on_event(self, event: Json) -> None:
        if event.get("purpose") == "verdict":
            self._concluding.add(event["search"])
        elif event["event"] == "search":
            self._concluding.discard(event["search"])
        elif event["event"] == "state":
            self._concluding.clear()
        if (
            event["event"] == "replicate"
            and event["candidate"] == "c000"
            and event["cause"] == "crash"
        ):
            self._baselines_output = event["output"].strip().rpartition("\n")[2]
        if event["event"] == "rejection" and event["root"] == event["candidate"]:
            self._best = None
            self._print(event, rejected(f"{event['search']}/{event['root']}", event["undo"]))
        if event["event"] not in ("attempt", "tune", "candidate"):
            return
        name = f"{event['search']}/{event['candidate']}"
        trial = name, event.get("trial", 0)
        if event["event"] == "tune":
            self._notes[trial] = f"tuned: {values(event['params'])}"
            return
        if event["event"] == "attempt":
            self._notes[trial] = event["notes"].partition("\n")[0]
            for remark in filter(None, (event["notice"], event["error"])):
                self._print(event, f"{name}: {clip(remark, 200)}")
            return
        notes, value = clip(self._notes.pop(trial, ""), 70), adjusted_score(event) or 0.0
        baseline = event["operator"] == "baseline" and not event["trial"]
        # Several searches have a leader each, and only the best of those is printed.
        alone = len(self._status["searches"]) == 1 or self._best is None
        if event.get("withdraws") is not None:
            self._best = None
            self._print(event, f"{name} is withdrawn: it failed when it was measured again")
        elif event["operator"] == "trim":
            if event["leads"]:
                self._print(event, f"trimmed  {name} is as good with a smaller change")
        elif event.get("missed"):
            if (
                event["leads"]
                or self._best is None
                or objective(self._status).beats(value, self._best)
            ):
                self._print(event, f"beyond   {score(value):<12} {name}  {event['reason']}")
        elif event["leads"] and (alone or objective(self._status).beats(value, self._best or 0.0)):
            self._best = value
            label = "baseline" if baseline else "new best"
            versus = f" ({challenge(event['challenge'])})" if event.get("challenge") else ""
            doubt = f" ({suspicion(event)})" if event.get("suspicious") else ""
            self._print(event, f"{label} {score(value):<12} {name}{versus}{doubt}  {notes}")
        elif self._status.get("repository") and event["status"] in ("buggy", "failing"):
            self._print(event, f"rejected {name}: {clip(event['reason'] or '', 200)}")
        elif baseline and event["status"] == "buggy":
            why = event["reason"], clip(self._baselines_output, 300)
            self._print(
                event, f"the baseline failed in {event['search']}: {': '.join(filter(None, why))}"
            )

    def _on_status(self, status: Json) -> None:
        self._status, self._received_at = status, time.monotonic()
        if self.has_bar:
            return
        if status["state"] == "queued" and status["reason"] != self._reason:
            self._reason = status["reason"]
            self._console.print(escaped(self._summary()))
        fraction = self._fraction()
        if int(fraction * _PRINTED_BARS) > self._printed_bars:
            self._printed_bars = int(fraction * _PRINTED_BARS)
            bar = ("#" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            self._console.print(escaped(f"[{bar}] {self._summary()}"))

    def _print(self, event: Json, text: str) -> None:
        self._console.print(escaped(f"{format_duration(event['elapsed_s']):>7}  {text}".rstrip()))

    def _elapsed_s(self) -> float:
        return float(advanced(self._status, time.monotonic() - self._received_at)["elapsed_s"])

    def _fraction(self) -> float:
        status = self._status
        fractions: list[float] = [self._elapsed_s() / (status["budget_s"] or math.inf)]
        if status["max_cost_usd"]:
            fractions.append(status["spent"]["cost_usd"] / status["max_cost_usd"])
        if status["max_evaluations"]:
            most = status["max_evaluations"] * len(status["searches"])
            fractions.append(status["spent"]["evaluations"] / most)
        return min(max(fractions), 1.0)

    def _summary(self) -> str:
        status = self._status
        if status["state"] == "queued":
            return str(status["reason"])
        parts = [
            time_used(self._elapsed_s(), status["budget_s"]),
            count(status["spent"]["evaluations"], "evaluation"),
            f"best {score(status['best'] and status['best']['score'])}",
        ]
        if status["spent"]["tokens"]:
            parts.append(spending(status["spent"]))
        if self._concluding:
            parts.append("measuring for the verdict")
        elif status["state"] == "running" and self._elapsed_s() > (status["budget_s"] or math.inf):
            parts.append("finishing")
        return ", ".join(parts)
