"""Durations as people write them: `90`, `90s`, `1.5m`, `1h30m`."""

import re
import time

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,9}(?:\.\d*)?|\.\d+"


def parse_duration(text: str) -> float:
    """Return seconds. A bare number is seconds."""
    written = text.strip().lower()
    if re.fullmatch(rf"(?:{_NUMBER})(?:e[-+]?\d)?", written):
        return float(written)
    match = re.fullmatch("".join(rf"(?:({_NUMBER}) ?{unit} ?)?" for unit in _UNITS), written)
    if not written or not match:
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 10m or 1h30m")
    return sum(
        float(amount) * seconds
        for amount, seconds in zip(match.groups(), _UNITS.values(), strict=True)
        if amount
    )


def format_duration(seconds: float) -> str:
    """Return the two largest units, such as `1h30m` or `4.5s`."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m")] if hours else [(minutes, "m"), (rest, "s")]
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)


def format_time(moment: float) -> str:
    """Return a local time of day, with its date if that is not today's."""
    then = time.localtime(moment)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%b %d %H:%M", then)
