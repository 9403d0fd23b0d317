"""Reading a CSV file's cells as pandas would, which is what most verifiers go on to use."""

from __future__ import annotations

import csv
import math
from collections import Counter
from contextlib import suppress
from pathlib import Path

_MISSING = frozenset({"", "NA", "N/A", "n/a", "<NA>", "#N/A", "#NA", "NULL", "null", "None"})
_TRUTHS = {"true": True, "false": False}


def read_columns(path: Path) -> dict[str, list[object]]:
    """Return each column's cells: numbers, None where one is missing, or else the text."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = [row for row in csv.reader(file) if not _is_blank(row)]
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if not lines:
        raise ValueError("it is empty")
    header, *rows = lines
    name, count = Counter(header).most_common(1)[0]
    if count > 1:
        raise ValueError(f"its header has {name!r} {count} times")
    for number, row in enumerate(rows, 1):
        if len(row) > len(header):
            raise ValueError(f"row {number} has {len(row)} cells, and the header {len(header)}")
    return {
        name: _column([row[index] if index < len(row) else "" for row in rows])
        for index, name in enumerate(header)
    }


def _is_blank(row: list[str]) -> bool:
    """A lone `""` is not: it is how a row of one missing value is written."""
    return not row or (len(row) == 1 and row[0].isspace())


def _column(texts: list[str]) -> list[object]:
    """`True` is a boolean only in a column of booleans. Among numbers it is text."""
    if all(text.lower() in _TRUTHS for text in texts):
        return [_TRUTHS[text.lower()] for text in texts]
    return list(map(_cell, texts))


def _cell(text: str) -> object:
    if text in _MISSING:
        return None
    # Python alone takes `1_000` and the digits of other scripts for numbers.
    if text.isascii() and "_" not in text:
        with suppress(ValueError):
            return int(text)
        with suppress(ValueError):
            return None if math.isnan(number := float(text)) else number
    return text
