"""Amounts and settings as people read and type them, for the client and the daemon alike."""

import re

from hillclimb_client.connection import Json

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", lines)


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"


def spending(spent: Json) -> str:
    """Dollars are left out where the model has no price."""
    return f"{spent['tokens']:,} tokens" + (
        f", {dollars(spent['cost_usd'])}" if spent["cost_usd"] else ""
    )


def size(number_of_bytes: float) -> str:
    gibibytes = number_of_bytes / 2**30
    return f"{gibibytes:.4g} GiB" if gibibytes >= 1 else f"{number_of_bytes / 2**20:.0f} MiB"


def parse_setting(pair: str) -> tuple[str, str | None]:
    """Read `KEY=VALUE`."""
    key, _, value = map(str.strip, pair.partition("="))
    return key, None if value == "null" else value
