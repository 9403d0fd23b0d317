"""A problem's `interface.py`, which defines `output`, `inputs` or both."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from .base import InterfaceError, Space
from .dicts import Dict
from .importing import import_file

_HEADINGS = {"inputs": "What the solution is given", "output": "What the solution must produce"}


def load_interface(path: Path | str) -> ModuleType:
    try:
        module = import_file(Path(path))
        if [declared_space(module, name) for name in _HEADINGS] == [None, None]:
            raise InterfaceError("it should set `output` or `inputs` to a space, such as a Table")
    except (ImportError, InterfaceError) as error:
        raise InterfaceError(f"{path}: {error}") from error
    return module


def declared_space(module: object, name: str) -> Space | None:
    declared = getattr(module, name, None)
    if declared is None or isinstance(declared, Space):
        return declared
    if isinstance(declared, Mapping):
        return Dict(declared) if declared else None
    raise InterfaceError(f"`{name}` should be a space, not {type(declared).__name__}")


def describe_interface(module: object) -> str:
    """Return Markdown for an agent's prompt."""
    return "\n\n".join(
        f"### {heading}\n\n{space.describe()}"
        for name, heading in _HEADINGS.items()
        if (space := declared_space(module, name))
    )


def main(space: Space, argv: Sequence[str] | None = None) -> int:
    """Check the folder in `argv`, or the current one. Print the findings; return an exit code."""
    arguments = sys.argv[1:] if argv is None else argv
    violations = space.check(Path(arguments[0] if arguments else "."))
    print("\n".join(map(str, violations)) or "The output fits the interface.")
    return 1 if violations else 0
