"""Problem formats. To add one, write a module with a `FORMAT` and list it here."""

from importlib import import_module

from hillclimbd.runner.problems.formats.base import Format

# The first that recognises a folder loads it.
_MODULES = ("problem_yaml", "other_tools")

FORMATS: list[Format] = [import_module(f".{name}", __name__).FORMAT for name in _MODULES]
