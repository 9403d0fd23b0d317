"""Lines of progress on standard error: redrawn in a terminal, and thinned out elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hillclimb_client.protocol.wording import clip, escaped
from hillclimb_client.views.text import note

_LOGGED_PAUSE_S = 5.0
_WIDTH = 79


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    due_at = 0.0

    def log(line: str) -> None:
        nonlocal due_at
        if time.monotonic() >= due_at:
            due_at = time.monotonic() + _LOGGED_PAUSE_S
            note(line)

    def redraw(line: str) -> None:
        print(f"\r\x1b[K{clip(escaped(line), _WIDTH)}", end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield log
        return
    try:
        yield redraw
    finally:
        redraw("")
