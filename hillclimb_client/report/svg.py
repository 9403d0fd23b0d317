"""Shared parts of the SVG charts. x is in percent and y in pixels, so that text never shrinks."""

from collections.abc import Iterable, Sequence

from hillclimb_client.report.axes import Axis
from hillclimb_client.report.markup import Content, Markup, tag

# With more marks than this in a chart, it is thinned.
MOST_MARKS = 1500
_COLOURS = 8
_NARROW_CHARACTERS = 18


def chart(
    title: str, across: Axis, rows: Sequence[tuple[float, str]], height: float, *marks: Content
) -> Markup:
    """`rows` are the labels at the left, each with its distance from the top."""
    # On a narrow screen, every other label is hidden.
    dense = sum(len(text) for _, text in across.labels) > _NARROW_CHARACTERS
    ticks = []
    for number, (share, text) in enumerate(across.labels):
        x, minor = percent(share), ".minor" * (dense and number % 2)
        ticks.append(tag("line.grid", x1=x, x2=x, y1=0, y2=height + 4))
        ticks.append(tag(f"text.across{minor}", text, x=x, y=height + 18))
    labels = (tag("text.down", text, x=-12, y=y) for y, text in rows)
    # It is invisible, and makes room for the labels.
    gutter = tag("span.gutter", max((text for _, text in rows), key=len, default=""))
    drawing = tag("svg", ticks, labels, marks, height=height + 24, role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), tag("div.chart", gutter, drawing))


def percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def rule(kind: str, y: float) -> Markup:
    return tag(f"line.{kind}", x1=0, x2="100%", y1=y, y2=y)


def dot(kind: str, share: float, y: float, tip: str | None = None) -> Markup:
    return tag(f"circle.{kind}", tip and tag("title", tip), cx=percent(share), cy=y, r=3.5)


def stretched(width: float, height: float, *paths: Content) -> Markup:
    """A path takes no percentages, so it goes in a box that is stretched to the chart's width."""
    box = f"0 0 {width} {height}"
    return tag("svg", paths, viewBox=box, preserveAspectRatio="none", width="100%", height=height)


def colour(number: int) -> str:
    return f"colour{number % _COLOURS}"


def swatch(kind: str) -> Markup:
    return tag(f"i.swatch.{kind}")


def legend(entries: Iterable[tuple[str, str]]) -> Markup:
    return tag("ul.legend", (tag("li", swatch(kind), text) for kind, text in entries))
