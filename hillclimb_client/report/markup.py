"""Building HTML and SVG. A `str` is always text, and only `tag` makes markup."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hillclimb_client.protocol.wording import escaped

_VOID = frozenset({"img", "link", "meta"})
# These would reorder the text around them, or could not be written as UTF-8.
_UNSHOWABLE = re.compile(r"[\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Markup:
    source: str


Content: TypeAlias = Markup | str | Iterable["Content"] | None


def tag(selector: str, /, *children: Content, **attributes: str | float | None) -> Markup:
    """`selector` is a name and its classes, such as `p.note`. A None is left out."""
    name, *classes = selector.split(".")
    attributes["class"] = " ".join(classes) or None
    written = "".join(
        f' {key.replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    if name in _VOID:
        return Markup(f"<{name}{written}/>")
    return Markup(f"<{name}{written}>{_source(children)}</{name}>")


def note(*sentences: str | None) -> Markup | None:
    text = " ".join(filter(None, sentences))
    return tag("p.note", text) if text else None


def facts(rows: Iterable[tuple[str, Content]]) -> Markup:
    return tag("dl.facts", ((tag("dt", name), tag("dd", value)) for name, value in rows))


def table(kind: str, heads: Sequence[Content], rows: Sequence[Sequence[Content]]) -> Markup:
    """Each row is headed by its first cell. Columns that are empty are left out."""
    shown = [column for column in range(1, len(heads)) if any(row[column] for row in rows)]
    head = tag("tr", (tag("th", heads[column]) for column in (0, *shown)))
    body = (tag("tr", tag("th", row[0]), (tag("td", row[c]) for c in shown)) for row in rows)
    return tag("div.scroll", tag(f"table.{kind}", tag("thead", head), tag("tbody", body)))


def fold(summary: Content, *children: Content, opened: bool = False) -> Markup:
    return tag("details", tag("summary", summary), children, open="" if opened else None)


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return _escape(content)
    return "".join(map(_source, content or ()))


def _attribute(value: str | float) -> str:
    return _escape(value) if isinstance(value, str) else f"{round(value, 1):g}"


def _escape(text: str) -> str:
    return html.escape(_UNSHOWABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", escaped(text)))
