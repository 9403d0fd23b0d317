"""Formats amounts and settings for people, in both the client and the daemon."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hillclimb_client.protocol.connection import Json

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escaped(text: str) -> str:
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", lines)


def decoded(text: str) -> str:
    """Replace what stands for bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def first_few(names: Sequence[str], most: int, total: int | None = None) -> str:
    """As in "a, b and 5 more". `total` counts them, if `names` are only the first."""
    shown = ", ".join(names[:most])
    more = (total or len(names)) - len(names[:most])
    return f"{shown} and {more:,} more" if more else shown


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"


def spending(spent: Json) -> str:
    """Dollars are left out where the model has no price."""
    cost = f", {dollars(spent['cost_usd'])}" if spent["cost_usd"] else ""
    return f"{spent['tokens']:,} tokens{cost}"


def size(number_of_bytes: float) -> str:
    gibibytes = number_of_bytes / 2**30
    return f"{gibibytes:.4g} GiB" if gibibytes >= 1 else f"{number_of_bytes / 2**20:.0f} MiB"


def parse_setting(pair: str) -> tuple[str, str | None]:
    """Read `KEY=VALUE`."""
    key, _, value = map(str.strip, pair.partition("="))
    return key, None if value == "null" else value


def dotted(block: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def as_typed(value: object) -> str:
    """Return a setting's value as `--set` takes it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def set_flags(settings: Json) -> list[str]:
    pairs = (f"{key}={as_typed(value)}" for key, value in dotted(settings))
    return [word for pair in pairs for word in ("--set", pair)]


def clip(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"
