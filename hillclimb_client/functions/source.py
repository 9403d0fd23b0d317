"""A function as the text of a first candidate, and the outside names that it needs."""

import __future__

import inspect
import reprlib
import symtable
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from hillclimb_client.protocol.errors import InvalidArgument


class FunctionSource(NamedTuple):
    name: str
    # The function, below imports of the modules that it uses.
    text: str
    # All else that it uses from around it. Each candidate starts with these defined.
    names: dict[str, Any]


def read_function(wrapped: Callable[..., Any]) -> FunctionSource:
    function = inspect.unwrap(wrapped)
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise InvalidArgument(f"{wrapped!r:.100} cannot be rewritten. Define it with `def`.")
    name = function.__code__.co_name
    if not (source := source_of(function)):
        raise InvalidArgument(
            f"Python has kept no source of `{name}`. Define it in a file or a notebook's cell, or"
            " pass its source as text."
        )
    is_lazy = function.__code__.co_flags & __future__.annotations.compiler_flag
    future = "from __future__ import annotations\n" * bool(is_lazy)
    try:
        used = sorted(
            set(_outside_names(symtable.symtable(future + source, name, "exec"))) - {name}
        )
    except SyntaxError as fault:
        raise InvalidArgument(f"`{name}` cannot stand alone in a file: {fault.msg}.") from None
    around = surroundings(function)
    values = {each: around[each] for each in used if each in around}
    modules = {n: v.__name__ for n, v in values.items() if isinstance(v, ModuleType)}
    imports = "".join(f"import {m}{f' as {n}' * (n != m)}\n" for n, m in modules.items())
    text = f"{future}{imports}\n\n{source}".lstrip()
    return FunctionSource(name, text, {n: v for n, v in values.items() if n not in modules})


def source_of(function: Any) -> str | None:
    with suppress(OSError, TypeError):
        return textwrap.dedent(inspect.getsource(function))
    return None


def surroundings(function: FunctionType) -> dict[str, Any]:
    found = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def describe(name: str, value: object) -> str:
    """For an agent: a helper's source, or else a glimpse of the value."""
    own = isinstance(value, FunctionType | type) and value.__module__ == "__main__"
    if own and (source := source_of(value)):
        return f"`{name}`:\n\n````python\n{source:.4000}````"
    shape = f" of shape {value.shape}" if hasattr(value, "shape") else ""
    # A text may be a key, which no prompt is to hold.
    glimpse = f": {reprlib.repr(value)}" if _is_numbers(value) else ""
    return f"`{name}`, of type {type(value).__name__}{shape}{glimpse}"


def _is_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(each, int | float) for each in value[:100])
    return isinstance(value, int | float | range)


def _outside_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for inner in table.get_children():
        yield from _outside_names(inner)
