"""Long text that scrolls. `Static` would style all of it whenever any of it changes."""

from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from hillclimb_client.live.widgets import as_strip, plain
from hillclimb_client.protocol.wording import escaped


class Pager(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k", "scroll_up", show=False),
        Binding("j", "scroll_down", show=False),
    ]

    def __init__(self, name: str, style_of: Callable[[str], str], tail: bool = False) -> None:
        """`style_of` takes a line. With `tail`, the view keeps to the end of the text."""
        super().__init__(id=name)
        self._style_of, self._tail = style_of, tail
        self._text = ""
        # Each with the line that it is a part of.
        self._rows: list[tuple[str, str]] = []

    def show(self, text: str) -> None:
        # A tail drops its start as it grows, so it is frozen while the reader has scrolled up.
        if text != self._text and (self.is_vertical_scroll_end or not self._tail):
            self._text = text
            self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        row, line = self._rows[index] if index < len(self._rows) else ("", "")
        return as_strip(self, plain(row, self._style_of(line)))

    def _lay_out(self) -> None:
        # One column is left for the scrollbar. A hidden tab has no width.
        if (width := self.size.width - 1) < 2:
            return
        lines = escaped(self._text).expandtabs().removesuffix("\n").split("\n")
        self._rows = [
            (row, line)
            for line in lines
            for row in ([line] if line.isascii() and len(line) <= width else _wrap(line, width))
        ]
        self.virtual_size = Size(0, len(self._rows))
        if self._tail:
            self.scroll_end(animate=False, immediate=True, force=True)
        self.refresh()


@lru_cache(maxsize=4096)
def _wrap(line: str, width: int) -> list[str]:
    return [row.plain for row in Content(line).wrap(width)]
