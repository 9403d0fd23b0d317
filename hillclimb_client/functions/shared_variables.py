"""Refusing variables whose assignments would not reach all their users in the verifier."""

import dis
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType

from hillclimb_client.functions.source import names_in, surroundings
from hillclimb_client.protocol.errors import InvalidArgument

# The id of its module's namespace or of its cell, and its name.
_Variable = tuple[int, str]


def refuse_shared_variables(
    rewritten: Sequence[FunctionType], sent: Sequence[FunctionType]
) -> None:
    """A candidate gets a copy of each variable, and a sent function of each that it encloses."""
    copies: dict[_Variable, dict[object, str]] = defaultdict(dict)
    assigned: set[_Variable] = set()
    places: Sequence[object]
    holder: object
    for function in *rewritten, *sent:
        # Functions of a module that is imported there are not copied, and keep their cells.
        is_copied = function.__module__ == "__main__" or "<" in function.__qualname__
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        around = surroundings(function)
        named = map(around.get, names_in(function.__code__))
        modules = {each for each in named if isinstance(each, ModuleType)}
        for operation, name in _uses(function.__code__, set(cells)):
            if operation.endswith("ATTR"):
                places, holder = [vars(each) for each in modules], "module"
            elif operation.endswith("GLOBAL"):
                places, holder = [function.__globals__], "module"
            else:
                places, holder = [cells[name]], function if is_copied else "module"
            if function in rewritten and not operation.endswith("ATTR"):
                holder = "candidate"
            for variable in ((id(each), name) for each in places):
                copies[variable].setdefault(holder, function.__name__)
                if not operation.startswith("LOAD"):
                    assigned.add(variable)
    for variable, users in copies.items():
        if variable in assigned and len(users) > 1:
            name, (one, other, *_) = variable[1], users.values()
            raise InvalidArgument(
                f"`{one}` and `{other}` share `{name}`, which is assigned to while they run."
                " In another process, each would have its own. Pass it as an argument,"
                f' or keep it in a dict that both use, as in state["{name}"].'
            )


def _uses(code: CodeType, enclosed: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each operation on a global, an enclosed variable or an attribute, with its name."""
    for each in dis.get_instructions(code):
        is_enclosed = each.opname.endswith("DEREF") and each.argval in enclosed
        if is_enclosed or each.opname.endswith(("GLOBAL", "ATTR")):
            yield each.opname, each.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _uses(inner, enclosed & set(inner.co_freevars))
