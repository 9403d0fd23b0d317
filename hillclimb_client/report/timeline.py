"""Where the time went: what held each core and slot, and when work waited for one."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.report import axes, svg
from hillclimb_client.report.history import Span
from hillclimb_client.report.markup import Content, Markup, note, table, tag
from hillclimb_client.report.sources import RunData

_KINDS = {
    "agent": "Agent calls",
    "validation": "Replicates",
    "tests": "Unit tests",
    "holdout": "Holdout",
    "confirm": "Measuring again",
    "try": "Agents' tries",
}
_LANE_HEIGHT = 22
_LEAST_LANE_HEIGHT = 5
_LABEL_HEIGHT = 14
_ROOM = 500
_SLICES = 240
# Even a request that is granted at once takes a moment.
_LEAST_WAIT_S = 0.01


class Bar(NamedTuple):
    start_s: float
    end_s: float
    kind: str
    subject: str = ""


def section(run: RunData) -> Content:
    if not (spans := run.history.spans):
        return note("No agent call or verifier run has ended.")
    total_s = max(run.status["elapsed_s"], *(span.end_s for span in spans))
    axis, rows = axes.time_axis(total_s), lanes(spans)
    pitch = min(max(_ROOM // len(rows), _LEAST_LANE_HEIGHT), _LANE_HEIGHT)
    crowded = sum(map(len, rows.values())) > svg.MOST_MARKS
    draw = _slices if crowded else _bars
    labels = [((number + 0.5) * pitch, name) for number, name in enumerate(rows)]
    thinned = f"Thinned: each row shows how busy it was in {_SLICES} slices of the time."
    marks: list[Content] = []
    for number, bars in enumerate(rows.values()):
        top, height = (number + 0.1) * pitch, 0.8 * pitch
        marks += tag("rect.lane", y=top, width="100%", height=height), draw(bars, axis, top, height)
    # Counted from the end, so that the queues keep their labels.
    labels = labels[:: -math.ceil(_LABEL_HEIGHT / pitch)]
    return (
        svg.chart("The run's cores and slots against time", axis, labels, len(rows) * pitch, marks),
        _totals(spans, total_s),
        note(
            "Times are summed over the jobs. A share is the part of the run in which any was"
            " running, so shares overlap.",
            thinned if crowded else None,
            "Work in flight is not drawn." if run.status["state"] == "running" else None,
        ),
    )


def lanes(spans: Sequence[Span]) -> dict[str, list[Bar]]:
    """Return a row for each slot and each core, and one for each of the two queues."""
    slots: dict[int, list[Bar]] = defaultdict(list)
    cores: dict[tuple[str, int], list[Bar]] = defaultdict(list)
    waits: dict[str, list[tuple[float, float]]] = {"slot queue": [], "core queue": []}
    for span in spans:
        bar = Bar(span.start_s, span.end_s, span.kind, span.subject)
        if span.slot is not None:
            slots[span.slot].append(bar)
        for core in span.cores:
            cores[core].append(bar)
        if span.queued_s >= _LEAST_WAIT_S:
            queue = waits["core queue" if span.slot is None else "slot queue"]
            queue.append((max(span.start_s - span.queued_s, 0.0), span.start_s))
    rows = {f"slot {slot + 1}": slots[slot] for slot in sorted(slots)}
    several_hosts = len({host for host, _ in cores}) > 1
    for host, cpu in sorted(cores):
        rows[f"{host} CPU {cpu}" if several_hosts else f"CPU {cpu}"] = cores[host, cpu]
    for name, own in waits.items():
        if merged := _union(own):
            rows[name] = [Bar(start_s, end_s, "wait") for start_s, end_s in merged]
    return rows


def _union(intervals: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def _bars(bars: Sequence[Bar], axis: axes.Axis, top: float, height: float) -> Iterator[Markup]:
    for bar in bars:
        start, end = axis.place(bar.start_s), axis.place(bar.end_s)
        x, width = svg.percent(start), svg.percent(end - start)
        tip = f"{bar.subject} {bar.kind}: {format_duration(bar.end_s - bar.start_s)}".lstrip()
        yield tag(f"rect.{bar.kind}", tag("title", tip), x=x, y=top, width=width, height=height)


def _slices(bars: Sequence[Bar], axis: axes.Axis, top: float, height: float) -> Iterator[Markup]:
    """Stack, in each slice of time, the part of it that each kind of work took."""
    busy: dict[str, list[float]] = defaultdict(lambda: [0.0] * _SLICES)
    for bar in bars:
        start, end = axis.place(bar.start_s) * _SLICES, axis.place(bar.end_s) * _SLICES
        for number in range(int(start), math.ceil(end)):
            busy[bar.kind][number] += min(end, number + 1) - max(start, number)
    levels, layers = [0.0] * _SLICES, []
    for kind, shares in busy.items():
        levels = [min(level + share, 1.0) for level, share in zip(levels, shares, strict=True)]
        outline = "".join(f"V{height * (1 - level):.2g}h1" for level in levels)
        layers.append(tag(f"path.{kind}", d=f"M0 {height:.1f}{outline}V{height:.1f}z"))
    # Each layer reaches down to the floor, so the tallest goes behind.
    stack = svg.stretched(_SLICES, round(height, 1), reversed(layers))
    yield tag("g", stack, transform=f"translate(0 {top:.1f})")


def _totals(spans: Sequence[Span], total_s: float) -> Markup:
    def covered_s(some: Iterable[Span]) -> float:
        return sum(end - start for start, end in _union((s.start_s, s.end_s) for s in some))

    def share(seconds: float) -> str:
        return f"{seconds / total_s:.0%}" if total_s else "-"

    rows: list[Sequence[Content]] = [
        (
            (svg.swatch(kind), name),
            f"{len(own):,}",
            format_duration(sum(span.end_s - span.start_s for span in own)),
            share(covered_s(own)),
            format_duration(sum(span.queued_s for span in own)),
        )
        for kind, name in _KINDS.items()
        if (own := [span for span in spans if span.kind == kind])
    ]
    rest_s = max(total_s - covered_s(spans), 0.0)
    label = svg.swatch("lane"), "Set-up, tuner, queues"
    rows.append((label, "", format_duration(rest_s), share(rest_s), ""))
    return table("numbers", ("Work", "Count", "Time", "Share", "Queued"), rows)
