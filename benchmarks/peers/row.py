"""A line of the table: a measure, each side's figure and the target."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    text: str
    holds: Callable[[float], bool]
    # It is asked of our figure over the peer's, and not of ours alone.
    relative: bool = False


def at_least(bound: float, text: str) -> Target:
    return Target(f"at least {text}", lambda figure: figure >= bound)


def at_most(bound: float, text: str) -> Target:
    return Target(f"at most {text}", lambda figure: figure <= bound)


def under(bound: float, text: str) -> Target:
    return Target(f"under {text}", lambda figure: figure < bound)


def times_the_peer(factor: int) -> Target:
    return Target(f"at least {factor} × the peer", lambda ratio: ratio >= factor, relative=True)


def part_of_the_peer(parts: int) -> Target:
    return Target(f"under 1/{parts} of the peer's", lambda ratio: ratio < 1 / parts, relative=True)


@dataclass(frozen=True)
class Row:
    measure: str
    # By the name of the tool. One that was left out has none.
    figures: dict[str, float]
    style: str
    target: Target | None = None
    peer: str = "hillclimb"
    # Why the figures cannot be held against the target.
    doubt: str | None = None

    def cells(self) -> list[str]:
        sides = [self.figures.get(name) for name in ("ours", self.peer)]
        shown = ["" if figure is None else self.style.format(figure) for figure in sides]
        return [self.measure, *shown, self.target.text if self.target else "", self._result(*sides)]

    def _result(self, ours: float | None, peer: float | None) -> str:
        if not self.target or ours is None:
            return ""
        if self.doubt:
            return f"void: {self.doubt}"
        if not self.target.relative:
            return "met" if self.target.holds(ours) else "missed"
        if peer is None:
            return ""
        ratio = f"{ours / peer:.1f} ×" if ours >= peer else f"1/{peer / ours:.1f}"
        return f"{'met' if self.target.holds(ours / peer) else 'missed'} ({ratio})"
