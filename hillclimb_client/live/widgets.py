"""The widgets of both views. They take `Content`, since Textual reads a `str` as markup."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual
from textual.widget import Widget
from textual.widgets import Static

from hillclimb_client.protocol.wording import escaped

_SHORTEST_ID = 16
STATE_STYLES = {
    "running": "$success",
    "queued": "$secondary",
    "pending": "$secondary",
    "paused": "$warning",
    "stopped": "$warning",
    "failed": "$error",
    "failing": "$error",
    "buggy": "$error",
    "abandoned": "dim",
    "rejected": "dim strike",
    "beyond": "$warning",
}


def plain(text: str, style: str = "") -> Content:
    """Wrap text for display, so that neither markup nor an escape in it takes effect."""
    return Content.styled(escaped(text), style)


def end_of(run_id: str, width: int) -> str:
    """An id that is too wide loses its start, which is the date."""
    width = max(width, _SHORTEST_ID)
    return run_id if len(run_id) <= width else "…" + run_id[1 - width :]


def stacked(lines: Iterable[Content]) -> Content:
    return Content("\n").join(lines)


def as_strip(widget: Widget, line: Content, style: str = "") -> Strip:
    """Cut or pad one line to the widget's width. `style` replaces the line's own."""
    width = widget.scrollable_content_region.width
    line = line.expand_tabs().truncate(width, ellipsis=True, pad=True)
    line = Content.styled(line.plain, style) if style else line
    strips = Visual.to_strips(widget, line, width, 1, widget.visual_style, apply_selection=False)
    return strips[0] if strips else Strip.blank(width)


class Lines(Static):
    """Text that is hidden while it is empty, and costs no drawing while it stays the same."""

    _shown = Content()

    def show(self, content: Content) -> None:
        if not content.is_same(self._shown):
            self._shown, self.display = content, bool(content)
            self.update(content)


class Pane(VerticalScroll):
    """`Lines` that scroll."""

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self._lines = Lines()

    def compose(self) -> ComposeResult:
        yield self._lines

    def show(self, content: Content, title: str = "") -> None:
        self._lines.show(content)
        self.border_title = plain(title, "bold")


class Rows(ScrollView, can_focus=True):
    """A list with a cursor. Unlike `DataTable`, it makes only the rows in view."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "select", "open"),
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "turn(-1)", show=False),
        Binding("pagedown", "turn(1)", show=False),
        Binding("home", "jump(0)", show=False),
        Binding("end", "jump(-1)", show=False),
    ]

    @dataclass
    class Selected(Message):
        key: str

    def __init__(self) -> None:
        super().__init__()
        # The cursor stays on its key as rows come and go. With None it follows the default.
        self.picked: str | None = None
        self._keys: Sequence[str] = ()
        self._cursor = 0
        self._header = Content()
        self._row: Callable[[str], Content] = plain

    @property
    def current(self) -> str | None:
        return self._keys[self._cursor] if self._keys else None

    def show(
        self,
        header: str,
        keys: Sequence[str],
        row: Callable[[str], Content],
        default: str | None = None,
    ) -> None:
        self._header, self._keys, self._row = plain(header, "bold"), keys, row
        self.virtual_size = Size(0, len(keys) + 1)
        wanted, before = self.picked or default, self._cursor
        self._cursor = keys.index(wanted) if wanted in keys else 0
        if self._cursor != before:
            self.call_after_refresh(self._reveal_cursor)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        if y == 0:
            return as_strip(self, self._header)
        if (index := self.scroll_offset.y + y - 1) >= len(self._keys):
            return as_strip(self, Content())
        line = self._row(self._keys[index])
        return as_strip(self, line, "reverse" if index == self._cursor else "")

    def on_resize(self) -> None:
        self._reveal_cursor()

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at and at.y and (index := self.scroll_offset.y + at.y - 1) < len(self._keys):
            self.action_jump(index)
            if event.chain == 2:
                self.action_select()

    def action_select(self) -> None:
        if self.current:
            self.picked = self.current
            self.post_message(self.Selected(self.current))

    def action_move(self, rows: int) -> None:
        self.action_jump(max(min(self._cursor + rows, len(self._keys) - 1), 0))

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * (self.size.height - 1))

    def action_jump(self, index: int) -> None:
        if self._keys:
            self._cursor = index % len(self._keys)
            self.picked = self.current
            self._reveal_cursor()
            self.refresh()

    def _reveal_cursor(self) -> None:
        # The header covers the first line in view, and one more row shows what comes next.
        self.scroll_to_region(Region(0, self._cursor, 1, 3), animate=False, immediate=True)
