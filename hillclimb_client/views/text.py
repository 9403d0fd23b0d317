"""Printing. Text from users, agents and verifiers stays text: no escape in it takes effect."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hillclimb_client.connection import Json
from hillclimb_client.durations import format_duration
from hillclimb_client.wording import inert

_KEPT_COLUMNS = 4


def say(text: str, end: str = "\n") -> None:
    print(inert(text), end=end, flush=True)


def note(text: str) -> None:
    print(inert(text), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def report(data: Json, as_json: bool, view: Callable[[Json], str], then: str | None = None) -> None:
    """`then` is the likely next command, without `hillclimb`."""
    if as_json:
        say(json.dumps(data))
    else:
        say(view(data) + (f"\nNext: hillclimb {then}" if then else ""))


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:.8g}"


def clip(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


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


def gain(confirmation: Json) -> str:
    """Say what the fresh seeds show of the gain over the baseline."""
    nothing = "none that stands out from the noise"
    if found := confirmation["gain"]:
        interval = f"{found['mean']:.4g} (95% interval {found['low']:.4g} to {found['high']:.4g})"
        if confirmation["gain_is_real"]:
            return interval
        return f"{'none; it is behind the baseline' if found['high'] < 0 else nothing}: {interval}"
    if confirmation["winner"] is None:
        return "none: every finalist failed on a fresh seed, so the best score is unconfirmed"
    if (confirmation["winner"], confirmation["trial"]) == ("c000", 0):
        return nothing
    return "unknown, as the baseline has no score"


def aged(status: Json, age_s: float) -> Json:
    """The clock of a running run goes on between two statuses."""
    since = max(age_s, 0) if status["state"] == "running" else 0
    return {**status, "elapsed_s": status["elapsed_s"] + since}


def time_used(elapsed_s: float, budget_s: float | None) -> str:
    return format_duration(elapsed_s) + (f" of {format_duration(budget_s)}" if budget_s else "")


def values(params: Json) -> str:
    return ", ".join(
        f"{n}={v:.4g}" if isinstance(v, float) else f"{n}={v}" for n, v in params.items()
    )


def dotted(block: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def as_typed(value: object) -> str:
    """Return a setting's value as `--set` takes it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def set_flags(settings: Json) -> list[str]:
    return [
        word for key, value in dotted(settings) for word in ("--set", f"{key}={as_typed(value)}")
    ]
