"""Generating a program that writes `baseline_files`, so that a search has code to start from."""

import csv
import io
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hillclimbd.model.text_encoding import decode

# The program goes into prompts, so a larger table is copied instead of inlined.
_MAX_INLINED_BYTES = 1 << 14
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_TEMPLATE = Path(__file__).with_name("baseline_program.py.j2")


def program_for(files: Mapping[str, str], folder: Path) -> bytes:
    from jinja2 import Template  # Imported here, so that the runner starts without it.

    tables = {name: _rows(folder / source) for name, source in files.items()}
    copies = {name: f"problem/{source}" for name, source in files.items() if not tables[name]}
    source = _TEMPLATE.read_text(encoding="utf-8")
    template: Template = Template(source, trim_blocks=True, keep_trailing_newline=True)
    return template.render(tables=tables, copies=copies, repr=repr).encode()


def _rows(path: Path) -> list[list[object]]:
    """Measurements become numbers, which an agent can change. Row numbers stay text."""
    if path.suffix != ".csv" or path.stat().st_size > _MAX_INLINED_BYTES:
        return []
    with suppress(csv.Error, ValueError):
        header, *body = filter(None, csv.reader(io.StringIO(decode(path.read_bytes()))))
        labels = [row[0] for row in body]
        counts = ([str(n) for n in range(first, first + len(body))] for first in (0, 1))
        kept = int(len(header) > 1 and labels in counts)
        return [[*header], *([*row[:kept], *map(_value, row[kept:])] for row in body)]
    return []


def _value(cell: str) -> object:
    number = _NUMBER.fullmatch(cell)
    if not number or not math.isfinite(float(cell)):
        return cell
    return float(cell) if number[2] or number[3] else int(cell)
