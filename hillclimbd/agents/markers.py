"""EVOLVE-BLOCK markers: where a file has them, only the lines between them may change."""

import itertools
import re

_MARKER = re.compile(r"\s*[#/*;%<!-]+\s*EVOLVE-BLOCK-(START|END)\b")


class MarkerError(ValueError):
    pass


def blocks(source: str) -> list[range]:
    """Return the numbers, from 1, of the lines inside each block."""
    found, start = [], None
    for number, line in enumerate(source.split("\n"), 1):
        if not (marker := _MARKER.match(line)):
            continue
        if (marker[1] == "START") != (start is None):
            raise MarkerError(f"the EVOLVE-BLOCK-{marker[1]} on line {number} has no partner")
        if start is not None:
            found.append(range(start + 1, number))
        start = number if start is None else None
    if start is not None:
        raise MarkerError(f"the EVOLVE-BLOCK-START on line {start} has no partner")
    return found


def check_frame(before: str, after: str) -> None:
    """Raise unless all outside the blocks is as it was, apart from blank lines and line ends."""
    if not (expected := len(blocks(before))):
        return
    if (found := len(blocks(after))) != expected:
        raise MarkerError(f"it has {found} pairs of EVOLVE-BLOCK markers instead of {expected}")
    for old, new in itertools.zip_longest(_frame(before), _frame(after)):
        if old != new:
            change = f"{(old or 'nothing').strip()!r:.80} became {(new or 'nothing').strip()!r:.80}"
            raise MarkerError(f"it changes a line outside the EVOLVE-BLOCK markers: {change}")


def _frame(source: str) -> list[str]:
    inside = set(itertools.chain.from_iterable(blocks(source)))
    lines = enumerate(source.split("\n"), 1)
    return [line.rstrip() for number, line in lines if number not in inside and line.strip()]
