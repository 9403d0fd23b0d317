"""Printing. Terminal escapes in text from users, agents and verifiers have no effect."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import escaped

_KEPT_COLUMNS = 4


def say(text: str, end: str = "\n") -> None:
    print(escaped(text), end=end, flush=True)


def note(text: str) -> None:
    print(escaped(text), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def report(data: Json, as_json: bool, view: Callable[[Json], str], then: str | None = None) -> None:
    """`then` is the likely next command, without `hillclimb`."""
    next_step = f"\nNext: hillclimb {then}" if then else ""
    say(json.dumps(data) if as_json else view(data) + next_step)


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.8g}"


def terminal_width() -> int | None:
    return (os.get_terminal_size().columns or None) if sys.stdout.isatty() else None


def table(rows: Sequence[Sequence[str]], indent: str = "", room: int | None = None) -> list[str]:
    """Align the columns. Empty ones are left out, and the last ones where there is no `room`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for last in reversed(range(_KEPT_COLUMNS, len(widths)) if room else ()):
        widths[last] *= sum(width + 2 for width in widths if width) - 2 <= (room or 0)
    lines = ("  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True) if w) for row in rows)
    return [(indent + line).rstrip() for line in lines]


def cpus(numbers: Sequence[int]) -> str:
    return ("CPU " if len(numbers) == 1 else "CPUs ") + ",".join(map(str, numbers))


def time_used(elapsed_s: float, budget_s: float | None) -> str:
    return format_duration(elapsed_s) + (f" of {format_duration(budget_s)}" if budget_s else "")


def values(params: Json, digits: int = 4) -> str:
    return ", ".join(
        f"{n}={v:.{digits}g}" if isinstance(v, float) else f"{n}={v}" for n, v in params.items()
    )
