"""A CSV file, or a pandas DataFrame."""

from __future__ import annotations

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from .base import InterfaceError, Space, Violation, describe_error, one_line
from .bounds import Bounds
from .columns import Column
from .csv_cells import read_columns


@dataclass
class Table(Space):
    file: str | None
    columns: Mapping[str, Column] = field(default_factory=dict)
    n_rows: int | tuple[int | None, int | None] | None = None
    extra_columns: str = "forbid"

    def __post_init__(self) -> None:
        self._rows.require_order()
        if self.extra_columns not in ("forbid", "ignore"):
            raise InterfaceError(
                f'extra_columns is {self.extra_columns!r}: use "forbid" or "ignore"'
            )
        for name, column in self.columns.items():
            if not isinstance(column, Column):
                raise InterfaceError(f"the column {name!r} should be Int(...) or Float(...)")

    @property
    def _rows(self) -> Bounds:
        if isinstance(self.n_rows, (tuple, list)):
            return Bounds(*self.n_rows)
        return Bounds(self.n_rows, self.n_rows)

    @property
    def _path(self) -> str:
        return self.file or "table"

    def describe(self) -> str:
        what = f"`{self.file}`: a CSV file with a header" if self.file else "A pandas DataFrame"
        others = "not allowed" if self.extra_columns == "forbid" else "ignored"
        rows = self._rows.describe() or "any number"
        columns = (f"- `{name}`: {column.describe()}" for name, column in self.columns.items())
        return "\n".join([f"{what}. Rows: {rows}. Columns (others are {others}):", *columns])

    def check(self, candidate_dir: Path | str) -> list[Violation]:
        if self.file is None:
            return [Violation(self._path, "has no file to check", "a call of check_value")]
        expected = "a UTF-8 file of comma-separated values, with a header"
        try:
            cells = read_columns(Path(candidate_dir, self.file))
        except OSError as error:
            return [Violation(self.file, f"cannot be read: {describe_error(error)}", expected)]
        except ValueError as error:
            return [Violation(self.file, f"cannot be read: {one_line(str(error))}", expected)]
        rows = len(next(iter(cells.values())))
        if self.n_rows is None and not rows:
            return [Violation(self.file, "has only a header", "at least one row")]
        return self._check_cells(cells, rows)

    def check_value(self, frame: Any, /) -> list[Violation]:
        if not (hasattr(frame, "columns") and hasattr(frame, "isna")):
            kind = type(frame).__name__
            return [Violation(self._path, "is not a table", "a pandas DataFrame", kind)]
        if not frame.columns.is_unique:
            return [Violation(self._path, "has a column twice", "distinct column names")]
        cells = {
            name: [None if missing else cell for cell, missing in zip(series, series.isna())]
            for name, series in frame.items()
        }
        return self._check_cells(cells, len(frame))

    def sample(self, candidate_dir: Path | str, seed: int | None = None) -> None:
        if self.file is None:
            raise InterfaceError("a Table needs a file to be sampled")
        rng = Random(seed)
        rows = 0 if self._rows.high == 0 else int(self._rows.low or 1)
        columns = [column.sample_values(rows, rng) for column in self.columns.values()]
        path = Path(candidate_dir, self.file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([list(self.columns), *zip(*columns)])

    def _check_cells(self, cells: Mapping[str, Sequence[object]], rows: int) -> list[Violation]:
        found = []
        if not self._rows.hold(rows):
            expected = self._rows.describe()
            found.append(Violation(self._path, "has the wrong number of rows", expected, str(rows)))
        wanted, header = str(list(self.columns)), one_line(str(list(cells)))
        for name, column in self.columns.items():
            path = f"{self._path}[{name}]"
            if name in cells:
                found += column.check_cells(path, cells[name])
            else:
                found.append(Violation(path, "is missing", f"the columns {wanted}", header))
        extra = [name for name in cells if name not in self.columns]
        if extra and self.extra_columns == "forbid":
            shown = one_line(str(extra))
            found.append(Violation(self._path, "has extra columns", f"only {wanted}", shown))
        return found
