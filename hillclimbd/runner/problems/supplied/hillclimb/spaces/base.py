"""What all spaces have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

_MAX_SHOWN_CHARACTERS = 200


class InterfaceError(RuntimeError):
    """The interface itself is at fault, and not the solution that it checks."""


class Violation(NamedTuple):
    path: str
    message: str
    expected: str
    actual: str | None = None

    def __str__(self) -> str:
        found = "" if self.actual is None else f" Found: {self.actual}."
        return f"{self.path}: {self.message}. Expected: {self.expected}.{found}"


class Space:
    """A set of acceptable outputs. A check returns its violations, so an empty list is a pass."""

    def check(self, candidate_dir: Path | str) -> list[Violation]:
        """Check the files in a folder."""
        raise NotImplementedError

    def check_value(self, obj: Any, /) -> list[Violation]:
        """Check a value in memory."""
        raise NotImplementedError

    def describe(self) -> str:
        """Return Markdown for an agent."""
        raise NotImplementedError

    def sample(self, candidate_dir: Path | str, seed: int | None = None) -> None:
        """Write files that pass `check`."""
        raise NotImplementedError(f"{type(self).__name__} cannot be sampled")


def one_line(text: str) -> str:
    """Make text that a solution chose fit for a log or a prompt."""
    line = " ".join(text.split()).encode(errors="replace").decode()
    return line if len(line) <= _MAX_SHOWN_CHARACTERS else line[:_MAX_SHOWN_CHARACTERS] + "..."


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return one_line(f"{type(error).__name__}: {error}")
