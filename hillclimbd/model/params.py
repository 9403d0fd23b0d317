"""A solution's tunable parameters, as its `params.json` declares them."""

from typing import Literal

from hillclimbd.model.base import Model

Value = bool | int | float | str | None
Values = dict[str, Value]


class Param(Model):
    type: Literal["float", "int", "categorical"]
    default: Value
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = None
    choices: list[Value] | None = None


Space = dict[str, Param]


def defaults(space: Space) -> Values:
    return {name: param.default for name, param in space.items()}


def shape(space: Space) -> str:
    """Equal for spaces that differ only in their defaults."""
    return repr(sorted((name, p.model_dump(exclude={"default"})) for name, p in space.items()))
