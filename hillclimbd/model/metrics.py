"""Limits on a candidate's metrics, and further objectives, as users write them."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from hillclimb_client.protocol.durations import parse_duration
from hillclimb_client.protocol.objective import Objective, finite
from hillclimbd.model.base import Model, Names, parse_size
from hillclimbd.model.conclusions import Miss

# We take these ourselves: of each run, and of a candidate's files.
MEASURED, CODE_BYTES = ("wall_s", "cpu_s", "peak_memory_bytes"), "code_bytes"
_MOST_LIMITS, _MOST_OBJECTIVES = 20, 5

_LIMIT = re.compile(r"([^<>=≤≥]{1,200}?) *(<=?|>=?|≤|≥) *([^<>=]{1,40}?) *([xX×])?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
}
# A metric that is not reported is further beyond its limit than any that is.
_LEAST_EXCESS, _MOST_EXCESS = 1e-12, 1e12


class Limit(Model):
    name: str
    comparison: Literal["<=", "<", ">=", ">"]
    bound: float
    # The bound is a multiple of the baseline's value.
    relative: bool = False

    @classmethod
    def parse(cls, text: str) -> "Limit":
        if not (found := _LIMIT.fullmatch(text.strip())):
            raise ValueError(
                f"{text!r:.80} is not a limit; write it in quotes, like 'model_kb <= 400' or"
                " 'wall_s <= 1.1x'"
            )
        name, sign, amount, times = found.groups()
        comparison = {"≤": "<=", "≥": ">="}.get(sign, sign)
        bound = _amount("" if times else name, amount)
        if times and bound <= 0:
            raise ValueError(f"{text!r} should have a factor above 0")
        return cls.model_validate(
            {"name": name, "comparison": comparison, "bound": bound, "relative": bool(times)}
        )

    def __str__(self) -> str:
        return f"{self.name} {self.comparison} {self.bound:.12g}{'x' * self.relative}"

    @property
    def key(self) -> tuple[str, str, bool]:
        """A later limit with the same key replaces this one."""
        return self.name, self.comparison[0], self.relative

    def miss(self, value: float | None, bound: float) -> Miss | None:
        """`bound` is this limit's own, in the metric's units."""
        if value is None:
            text, excess = f"it reports no {self.name}", _MOST_EXCESS
        elif _COMPARISONS[self.comparison](value, bound):
            return None
        else:
            by = abs(finite(value - bound))
            excess = min(max(by / (abs(bound) or 1), _LEAST_EXCESS), _MOST_EXCESS)
            side = f"{by:.4g} {'over' if value > bound else 'under'}" if by else "at"
            factor = f" ({self.bound:g}x the baseline's)" if self.relative else ""
            text = f"{self.name} is {value:.8g}, {side} its limit of {bound:.8g}{factor}"
        return Miss(name=self.name, value=value, bound=bound, excess=excess, text=text)


def _amount(name: str, text: str) -> float:
    if _NUMBER.fullmatch(text):
        return float(text)
    with suppress(ValueError):
        if name.endswith("_bytes"):
            return parse_size(text)
        if name.endswith("_s") and "," not in text:
            return parse_duration(text)
    raise ValueError(
        f"{text!r} is not a plain number. A name that ends in _s takes s, m or h, and one in"
        " _bytes takes K, M or G; a multiple of the baseline's value is written like 1.1x"
    )


class FurtherObjective(Model):
    name: str
    higher_is_better: bool

    @classmethod
    def parse(cls, text: str) -> "FurtherObjective":
        name, _, direction = map(str.strip, text.rpartition(":"))
        if not name or direction.lower() not in ("min", "max"):
            raise ValueError(f"{text!r:.80} is not an objective; write NAME:min or NAME:max")
        return cls(name=name[:200], higher_is_better=direction.lower() == "max")

    def __str__(self) -> str:
        return f"{self.name}:{'max' if self.higher_is_better else 'min'}"

    def loss(self, value: float) -> float:
        return Objective(self.higher_is_better).loss(value)


def _written_as(kind: type[Limit | FurtherObjective]) -> AfterValidator:
    return AfterValidator(lambda texts: [str(kind.parse(each)) for each in texts])


def _pairs_as_text(value: object) -> object:
    """YAML reads `- model_kb: min` as a mapping."""
    entries = value if isinstance(value, list) else [value] if isinstance(value, dict) else []
    if not any(isinstance(each, dict) for each in entries):
        return value
    texts = ([f"{k}:{v}" for k, v in e.items()] if isinstance(e, dict) else [e] for e in entries)
    return [text for each in texts for text in each]


Limits = Annotated[Names, Field(max_length=_MOST_LIMITS), _written_as(Limit)]
Objectives = Annotated[
    Names,
    BeforeValidator(_pairs_as_text),
    Field(max_length=_MOST_OBJECTIVES),
    _written_as(FurtherObjective),
]
