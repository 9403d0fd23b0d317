"""Tunable parameters and output formats: `from hillclimb import spaces`.

This runs in the problem's runtime, so it imports with the standard library of Python 3.9 alone.
Its imports are relative because the runner loads it too, under a longer name.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .base import InterfaceError, Space, Violation
from .declaration import PARAM_TYPES, PARAMS_FILE, ParamsError, check_params_space
from .params_file import PARAMS_ENV, load_params_file, params
from .values import describe_params, fold_defaults, params_values, with_values

if TYPE_CHECKING:
    from .arrays import Array
    from .callables import Callable
    from .columns import Float, Int
    from .dicts import Dict
    from .interface import describe_interface, load_interface, main
    from .tables import Table

__all__ = [
    "PARAMS_ENV",
    "PARAMS_FILE",
    "PARAM_TYPES",
    "Array",
    "Callable",
    "Dict",
    "Float",
    "Int",
    "InterfaceError",
    "ParamsError",
    "Space",
    "Table",
    "Violation",
    "check_params_space",
    "describe_interface",
    "describe_params",
    "fold_defaults",
    "load_interface",
    "load_params_file",
    "main",
    "params",
    "params_values",
    "with_values",
]

# A solution that only reads its parameters may be timed, so these modules load on first use.
_LAZY_MODULES = ("columns", "tables", "arrays", "callables", "dicts", "interface")


def __getattr__(name: str) -> Any:
    for each in _LAZY_MODULES if name in __all__ else ():
        if hasattr(module := import_module(f".{each}", __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
