"""Problem formats. To add one, write a module with a `FORMAT` and list it here."""

from importlib import import_module

from hillclimbd.runner.problems.formats.base import Format

# The first that recognises a folder loads it. AlphaEvolve's files have the same names as
# OpenEvolve's, and its test is the stricter one.
_MODULES = ("problem_yaml", "alphaevolve", "openevolve", "shinka")

FORMATS: list[Format] = [import_module(f".{name}", __name__).FORMAT for name in _MODULES]
