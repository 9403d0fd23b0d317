"""Inclusive bounds, of which either may be open."""

from __future__ import annotations

import math
from typing import NamedTuple

from .base import InterfaceError


class Bounds(NamedTuple):
    low: float | None
    high: float | None

    def require_order(self) -> None:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise InterfaceError(f"the lower bound {self.low} is above the upper, {self.high}")

    def hold(self, number: float) -> bool:
        """NaN lies outside any bound."""
        above = self.low is None or number >= self.low
        return above and (self.high is None or number <= self.high)

    def closed(self, width: float) -> tuple[float, float]:
        """Return a finite part to sample from. `width` stands in for an open side."""
        low, high = (None if end is None or math.isinf(end) else end for end in self)
        if low is None:
            low = 0 if high is None else high - width
        return low, low + width if high is None else high

    def describe(self) -> str:
        if self.low is None:
            return "" if self.high is None else f"at most {self.high}"
        if self.high is None:
            return f"at least {self.low}"
        return f"exactly {self.low}" if self.low == self.high else f"{self.low} to {self.high}"


class Bounded:
    """For a dataclass with the fields `low` and `high`."""

    low: float | None
    high: float | None

    def __post_init__(self) -> None:
        self._bounds.require_order()

    @property
    def _bounds(self) -> Bounds:
        return Bounds(self.low, self.high)
