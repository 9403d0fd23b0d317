"""The whole page. It has no script, and its policy lets the browser fetch nothing."""

import base64
import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import resources

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.version import RELEASE
from hillclimb_client.report import (
    lineage,
    progress,
    reproducibility,
    spread,
    steering,
    study,
    summary,
    timeline,
    trade_off,
)
from hillclimb_client.report.history import History
from hillclimb_client.report.markup import Content, Markup, note, tag
from hillclimb_client.report.sources import RunData


def render(runs: Sequence[RunData]) -> str:
    several = len(runs) > 1
    pictured = any(run.picture or run.picture_error for run in runs)
    sections = {
        "climb": ("The climb", progress.section(runs)),
        "trade-off": ("Limits and trade-offs", _each(runs, trade_off.section)),
        "steering": ("Steering", _each(runs, steering.acts)),
        "models": ("Models", _each(runs, steering.models)),
        "picture": ("The best solution", _each(runs, _picture) if pictured else None),
        "lineage": ("Lineage", _each(runs, lineage.section)),
        "spread": ("Spread and holdout", _each(runs, spread.section)),
        "timeline": ("Where the time went", _each(runs, timeline.section)),
        "repeat": ("To repeat it", _each(runs, reproducibility.section)),
    }
    if several:
        return _page(
            f"{len(runs)} runs side by side", summary.of_several(runs), sections, "body.several"
        )
    return _page(runs[0].id, summary.of_one(runs[0]), sections)


def render_study(found: Json, histories: dict[str, History]) -> str:
    sections = {"climb": ("The climb", study.charts(found, histories))}
    return _page(found["study_id"], study.summary(found), sections)


def _page(
    title: str, top: Content, sections: Mapping[str, tuple[str, Content]], kind: str = "body"
) -> str:
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    digest = _base64(hashlib.sha256(style.encode()).digest())
    policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none';"
        " form-action 'none'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        # Without one, a browser asks the server for it.
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", Markup(style)),
    )
    shown = [(key, name, part) for key, (name, part) in sections.items() if part]
    links = tag("nav", (tag("a", name, href=f"#{key}") for key, name, _ in shown))
    now = time.strftime("%Y-%m-%d %H:%M %Z")
    body = tag(
        kind,
        tag("header", tag("h1", title), top, links if shown[1:] else None),
        tag("main", (tag("section", tag("h2", name), part, id=key) for key, name, part in shown)),
        tag("footer", note(f"Written by hillclimb {RELEASE} on {now}.")),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en').source}\n"


def _each(runs: Sequence[RunData], section: Callable[[RunData], Content]) -> Content:
    parts = list(map(section, runs))
    if len(runs) == 1 or not any(parts):
        return parts[0]
    columns = (tag("div", tag("h3", summary.label(run, n)), parts[n]) for n, run in enumerate(runs))
    return tag("div.side-by-side", columns)


def _picture(run: RunData) -> Content:
    if run.picture_error:
        return tag("p", "There is no picture."), tag("pre.error", run.picture_error)
    if not run.picture:
        return note("Its problem has no plot.py." if run.result else "Nothing has been scored.")
    source = f"data:image/png;base64,{_base64(run.picture)}"
    return tag("img", src=source, alt="The best solution, as the problem's plot.py draws it")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
