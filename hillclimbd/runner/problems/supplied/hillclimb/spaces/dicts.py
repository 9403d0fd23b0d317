"""Several named spaces, all of which must pass."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from .base import InterfaceError, Space, Violation


@dataclass
class Dict(Space):
    spaces: Mapping[str, Space] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, space in self.spaces.items():
            if not isinstance(space, Space):
                raise InterfaceError(f"the entry {name!r} is not a space")

    def describe(self) -> str:
        return "\n\n".join(f"**{name}**. {space.describe()}" for name, space in self.spaces.items())

    def check(self, candidate_dir: Path | str) -> list[Violation]:
        found = []
        for name, space in self.spaces.items():
            found += _under(name, space.check(candidate_dir))
        return found

    def check_value(self, obj: Any, /) -> list[Violation]:
        expected = f"the keys {list(self.spaces)}"
        if not hasattr(obj, "keys"):
            return [Violation("dict", "is not a mapping", expected, type(obj).__name__)]
        found = []
        for name, space in self.spaces.items():
            if name in obj:
                found += _under(name, space.check_value(obj[name]))
            else:
                found.append(Violation(name, "is missing", expected))
        return found

    def sample(self, candidate_dir: Path | str, seed: int | None = None) -> None:
        rng = Random(seed)
        for space in self.spaces.values():
            space.sample(candidate_dir, rng.getrandbits(32))


def _under(name: str, violations: list[Violation]) -> list[Violation]:
    return [each._replace(path=f"{name}.{each.path}") for each in violations]
