"""A function as the text of a first candidate, and the outside names that it needs."""

import __future__

import ast
import inspect
import reprlib
import symtable
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from hillclimb_client.protocol.errors import InvalidArgument


class FunctionSource(NamedTuple):
    name: str
    # The function, below imports of the modules that it uses.
    text: str
    # All else that it uses from around it. Each candidate starts with these defined.
    names: dict[str, Any]
    # The functions whose source is in the text.
    rewritten: list[FunctionType]


def read_function(given: Callable[..., Any]) -> FunctionSource:
    function = _undecorated(given)
    name, around, sources = function.__code__.co_name, dict[str, Any](), []
    # Or a helper would call the original function, and not the candidate's.
    together = [*_helpers_calling(function), function]
    for each in together:
        if not (source := source_of(each)):
            raise InvalidArgument(
                f"Python has kept no source of `{each.__name__}`. Define it in a file or a"
                " notebook's cell, or pass the program as text."
            )
        sources.append(source)
        around |= surroundings(each) | _named_defaults(each, source)
    is_lazy = function.__code__.co_flags & __future__.annotations.compiler_flag
    future, body = "from __future__ import annotations\n" * bool(is_lazy), "\n\n".join(sources)
    try:
        used = set(_outside_names(symtable.symtable(future + body, name, "exec")))
    except SyntaxError as fault:
        raise InvalidArgument(f"`{name}` cannot stand alone in a file: {fault.msg}.") from None
    used -= {each.__code__.co_name for each in together}
    values = {each: around[each] for each in sorted(used) if each in around}
    modules = {n: v.__name__ for n, v in values.items() if isinstance(v, ModuleType)}
    words = {word for each in together for word in names_in(each.__code__)}
    text = f"{future}{''.join(_imports(modules, words))}\n\n{body}".lstrip()
    names = {n: v for n, v in values.items() if n not in modules}
    return FunctionSource(name, text, names, together)


def _undecorated(given: Callable[..., Any]) -> FunctionType:
    """Return the function whose source, with its decorators, makes the given one."""
    function = inspect.unwrap(given)
    if isinstance(function, FunctionType):
        # A decorator without `functools.wraps` has it only in its closure.
        enclosed = map(surroundings(function).get, function.__code__.co_freevars)
        inner = (each for each in enclosed if isinstance(each, FunctionType))
        function = next((f for f in inner if f.__globals__.get(f.__name__) is given), function)
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise InvalidArgument(
            f"{given!r:.100} cannot be rewritten. Pass a plain function from a `def`, or the text"
            " of a program."
        )
    if function is not given and not (source_of(function) or "@").startswith("@"):
        raise InvalidArgument(
            f"`{function.__name__}` is wrapped by a call, which its source does not show. Write"
            " that as a decorator, or wrap it inside `evaluate`."
        )
    return function


def _helpers_calling(function: FunctionType) -> list[FunctionType]:
    """Return those that it uses which lead back to it."""
    calls: dict[FunctionType, set[FunctionType]] = {}
    pending = [function]
    while pending:
        around = surroundings(each := pending.pop())
        named = ((name, around.get(name)) for name in names_in(each.__code__))
        calls[each] = {
            helper
            for name, value in named
            if isinstance(
                helper := inspect.unwrap(value) if callable(value) else None, FunctionType
            )
            and helper.__globals__ is function.__globals__
            and helper.__code__.co_name == name
        }
        pending += calls[each] - calls.keys()
    found = {function}
    while more := {each for each in calls if calls[each] & found} - found:
        found |= more
    return sorted(found - {function}, key=lambda each: each.__code__.co_firstlineno)


def _named_defaults(function: FunctionType, source: str) -> dict[str, Any]:
    """A default's name may have been local, or have changed since."""
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef)
    written = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    pairs = zip(written, values, strict=False)
    return {node.id: value for node, value in pairs if isinstance(node, ast.Name)}


def _imports(modules: dict[str, str], words: set[str]) -> Iterator[str]:
    for name, module in modules.items():
        if name != module:
            yield f"import {module} as {name}\n"
            continue
        loaded = (each.split(".") for each in list(sys.modules) if each.startswith(f"{module}."))
        below = sorted(".".join(parts) for parts in loaded if words.issuperset(parts[1:]))
        yield from (f"import {each}\n" for each in below or [module])


def source_of(function: Any) -> str | None:
    with suppress(OSError, TypeError, SyntaxError):
        if getattr(function, "__name__", None) != "<lambda>":
            return _dedented(inspect.getsource(function))
        # Only the lambda itself: its line may hold an API key, and this goes into prompts.
        file = ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
        line = function.__code__.co_firstlineno
        found = [each for each in file if isinstance(each, ast.Lambda) and each.lineno == line]
        return f"{ast.unparse(found[0])}\n" if len(found) == 1 else None
    return None


def _dedented(source: str) -> str:
    """Unlike `textwrap.dedent`, this leaves the inside of strings alone."""
    if not (indent := source[: -len(source.lstrip())]):
        return source
    nodes = ast.walk(ast.parse(f"if 1:\n{source}"))
    texts = (each for each in nodes if isinstance(each, ast.Constant | ast.JoinedStr))
    inside = {n for each in texts for n in range(each.lineno, each.end_lineno or 0)}
    lines = enumerate(source.split("\n"), 1)
    return "\n".join(line if n in inside else line.removeprefix(indent) for n, line in lines)


def names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for inner in code.co_consts:
        yield from names_in(inner) if isinstance(inner, CodeType) else ()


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
    for symbol in table.get_symbols():
        # The target of `+=` does not count as referenced.
        if symbol.is_declared_global() or (symbol.is_global() and symbol.is_referenced()):
            yield symbol.get_name()
    for inner in table.get_children():
        yield from _outside_names(inner)
