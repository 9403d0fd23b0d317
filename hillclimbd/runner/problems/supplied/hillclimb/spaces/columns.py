"""The columns of a table."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from random import Random

from .base import InterfaceError, Violation, one_line
from .bounds import Bounded, Bounds

_MAX_LISTED_VALUES = 12


class Column:
    def describe(self) -> str:
        raise NotImplementedError

    def sample_values(self, n: int, rng: Random) -> Sequence[float]:
        raise NotImplementedError

    def _faults(self, cells: Sequence[object]) -> Iterator[tuple[int, str]]:
        """Yield the index of each bad cell, and what is wrong with it."""
        raise NotImplementedError

    def check_cells(self, path: str, cells: Sequence[object]) -> list[Violation]:
        """Give one violation for each kind of fault, however many rows have it. None is missing."""
        rows: dict[str, list[int]] = {}
        for index, fault in self._faults(cells):
            rows.setdefault(fault, []).append(index)
        return [
            Violation(
                path,
                f"{fault} in {len(bad)} of {len(cells)} rows, first in row {bad[0] + 1}",
                self.describe(),
                None if cells[bad[0]] is None else one_line(repr(cells[bad[0]])),
            )
            for fault, bad in rows.items()
        ]


@dataclass
class Int(Bounded, Column):
    low: int | None = None
    high: int | None = None
    values: Collection[int] | None = None
    unique: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.values is not None and not isinstance(self.values, range):
            self.values = frozenset(map(int, self.values))

    def describe(self) -> str:
        allowed = "" if self.values is None else _describe_values(self.values)
        parts = "integers", self._bounds.describe(), allowed, "no two alike" * self.unique
        return ", ".join(filter(None, parts))

    def sample_values(self, n: int, rng: Random) -> list[int]:
        if self.values is None:
            low, high = self._bounds.closed(width=max(n, 100))
            pool: Sequence[int] = range(math.ceil(low), math.floor(high) + 1)
        else:
            pool = sorted(filter(self._bounds.hold, self.values))
        if len(pool) < (n if self.unique else 1):
            raise InterfaceError(f"{n} rows cannot be filled with {self.describe()}")
        return rng.sample(pool, n) if self.unique else rng.choices(pool, k=n)

    def _faults(self, cells: Sequence[object]) -> Iterator[tuple[int, str]]:
        seen = set()
        for index, cell in enumerate(cells):
            if cell is None:
                yield index, "no value"
            elif isinstance(cell, bool) or not isinstance(cell, Integral):
                yield index, "not an integer"
            elif not self._bounds.hold(number := int(cell)):
                yield index, "out of bounds"
            elif self.values is not None and number not in self.values:
                yield index, "not an allowed value"
            elif self.unique and number in seen:
                yield index, "a repeat"
            else:
                seen.add(number)


@dataclass
class Float(Bounded, Column):
    low: float | None = None
    high: float | None = None
    allow_nan: bool = False

    def describe(self) -> str:
        parts = "numbers", self._bounds.describe(), "may be missing" * self.allow_nan
        return ", ".join(filter(None, parts))

    def sample_values(self, n: int, rng: Random) -> list[float]:
        low, high = self._bounds.closed(width=1)
        return [rng.uniform(low, high) for _ in range(n)]

    def _faults(self, cells: Sequence[object]) -> Iterator[tuple[int, str]]:
        for index, cell in enumerate(cells):
            if cell is None:
                if not self.allow_nan:
                    yield index, "no value or NaN"
            elif not isinstance(cell, (int, float, Real)):
                yield index, "not a number"
            elif not self._bounds.hold(cell if isinstance(cell, int) else float(cell)):
                yield index, "out of bounds"


def _describe_values(values: Collection[int]) -> str:
    if isinstance(values, range) and values.step == 1:
        return Bounds(values.start, values.stop - 1).describe()
    listed = [str(value) for value in sorted(values)]
    if len(listed) > _MAX_LISTED_VALUES:
        listed[_MAX_LISTED_VALUES - 1 : -1] = ["..."]
    return f"among {{{', '.join(listed)}}}"
