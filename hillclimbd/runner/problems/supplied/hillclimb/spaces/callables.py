"""A function that a solution defines."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .base import Space, Violation
from .importing import import_file


@dataclass
class Callable(Space):
    name: str
    module: str = "solution"
    params: Sequence[str] | None = None

    def describe(self) -> str:
        return f"`{self.module}.py`: a module that defines `{self._signature()}`."

    def check(self, candidate_dir: Path | str) -> list[Violation]:
        """This runs the module's code, in this process."""
        try:
            module = import_file(Path(candidate_dir, f"{self.module}.py"))
        except ImportError as error:
            return self._violation(f"{self.module}.py cannot be imported: {error}")
        return self.check_value(module)

    def check_value(self, module: Any, /) -> list[Violation]:
        if not hasattr(module, self.name):
            return self._violation("is not defined")
        function = getattr(module, self.name)
        if not callable(function):
            return self._violation("cannot be called", type(function).__name__)
        if self.params is None:
            return []
        try:
            names = list(inspect.signature(function).parameters)
        except (TypeError, ValueError):  # Compiled functions may not state theirs.
            return []
        if names == list(self.params):
            return []
        return self._violation("has other parameters", f"{self.name}({', '.join(names)})")

    def _signature(self) -> str:
        return f"{self.name}({'...' if self.params is None else ', '.join(self.params)})"

    def _violation(self, message: str, actual: str | None = None) -> list[Violation]:
        return [Violation(f"{self.module}.{self.name}", message, self._signature(), actual)]
