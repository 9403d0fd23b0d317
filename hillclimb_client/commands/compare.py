"""The command that compares two programs."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import clip, escaped
from hillclimb_client.views import verdicts
from hillclimb_client.views.status_figures import objective
from hillclimb_client.views.text import note, report, warn

# Between two lines of progress where there is no terminal to redraw one in.
_LOGGED_PAUSE_S = 5.0
_WIDTH = 79


def compare(client: FullClient, arguments: Namespace) -> int:
    """Measure two commands, or two solutions of a problem, in pairs on leased cores."""
    with _progress() as show:
        compared = client.compare(
            arguments.a,
            arguments.b,
            problem=arguments.problem,
            pairs=arguments.pairs,
            budget=arguments.budget,
            together=arguments.together,
            cpus=arguments.cpus,
            settings=arguments.settings,
            on_progress=show,
        )
    warn(compared["warnings"])
    names = clip(arguments.a, _WIDTH), clip(arguments.b, _WIDTH)
    report(compared, arguments.json, partial(verdicts.comparison, names=names))
    limit = arguments.fail_if_worse
    return int(limit is not None and _is_worse_by_more_than(compared, limit / 100))


def _is_worse_by_more_than(compared: Json, share: float) -> bool:
    """Without a ratio, no loss can be shown to be small."""
    if compared["verdict"] != "worse" or not (ratio := compared["ratio"]):
        return bool(compared["verdict"] == "worse")
    gain = partial(objective(compared).relative_gain, baseline=compared["a"]["median"])
    return max(gain(ratio["low"]), gain(ratio["high"])) < -share


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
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
