"""One loader for each format. All of them yield the same type of problem."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from hillclimbd.runner.problems.formats import alphaevolve, openevolve, problem_yaml, shinka
from hillclimbd.runner.problems.formats.base import Loaded


class Format(Protocol):
    def recognise(self, folder: Path, /) -> Path | None:
        """Return the file that marks the folder as a problem in this format."""

    def load(self, mark: Path, scoring: Mapping[str, Any], /) -> Loaded:
        """`scoring` holds the keys of `Scoring` that the command line sets."""


# AlphaEvolve's files have the same names as OpenEvolve's, and its test is the stricter one.
FORMATS: tuple[Format, ...] = (problem_yaml, alphaevolve, openevolve, shinka)
