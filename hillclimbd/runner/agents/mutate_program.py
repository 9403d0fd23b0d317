"""The program behind the `mutate` agent: `mutate_program.py FILE SEED [FROM:TO ...]`.

It changes numbers and operators in place, within the given ranges of lines if there are any, so the
rest of the file stays as it was written. It runs alone, with nothing but the standard library.
"""

import ast
import bisect
import io
import itertools
import math
import os
import random
import re
import sys
import tokenize
from collections import namedtuple
from collections.abc import Iterator, Sequence

_SWAPS: dict[type[ast.AST], tuple[str, list[str]]] = {
    ast.Add: ("+", ["-", "*"]),
    ast.Sub: ("-", ["+"]),
    ast.Mult: ("*", ["/", "+"]),
    ast.Div: ("/", ["*"]),
    ast.Lt: ("<", ["<=", ">"]),
    ast.LtE: ("<=", ["<", ">="]),
    ast.Gt: (">", [">=", "<"]),
    ast.GtE: (">=", [">", "<="]),
    ast.And: ("and", ["or"]),
    ast.Or: ("or", ["and"]),
}

# Each kind of place gets this share of the edits, however many places it has. A named constant is
# most often a real choice, and a changed operator most often breaks the program.
_SHARES = {"constant": 16, "float": 3, "integer": 1, "operator": 1}
_CHANCE_OF_ANOTHER_EDIT = 0.35
_SPREADS = (0.1, 0.4, 0.9)
_TRIES = 100

# In other languages only numbers are changed, outside strings and the usual kinds of comment.
_FOREIGN_TOKEN = re.compile(
    rb"""(?s:/\*.*?\*/)|//.*|\#(?!define).*|"(?:\\.|[^"\\\n])*"|'[^'\n]'"""
    rb"|(?<![\w.$])(?P<number>(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+(?:[eE][-+]?[0-9]+)?)?)(?![\w.])"
)
_FOREIGN_NAME = re.compile(rb"\b([A-Z][A-Z0-9_]+)(?:: *\w+)? *(?:=|<-)? *-?$")

# `start` and `end` count bytes of UTF-8. `value` is a number, or the operators that could stand in.
Place = namedtuple("Place", "kind line name start end value")


class NothingToEdit(Exception):
    pass


class EditableSource:
    def __init__(self, raw: bytes, blocks: Sequence[range], is_python: bool) -> None:
        # Latin-1 gives back any bytes as they were.
        self._is_python, self._encoding, tree = is_python, "latin-1", None
        try:
            if is_python:
                self._encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
                tree = ast.parse(raw.decode(self._encoding))
        except (SyntaxError, ValueError, RecursionError) as error:
            raise NothingToEdit(f"it is not valid Python: {error}") from None
        self._bytes = raw.decode(self._encoding).encode()
        lengths = map(len, self._bytes.splitlines(keepends=True))
        self._line_starts = [0, *itertools.accumulate(lengths)]
        self._places: dict[str, list[Place]] = {}
        for place in self._find_places(tree) if tree else self._find_numbers():
            if not blocks or any(place.line in block for block in blocks):
                self._places.setdefault(place.kind, []).append(place)
        if not self._places:
            raise NothingToEdit("it has no number or operator to change")

    @property
    def weight(self) -> int:
        return sum(_SHARES[kind] for kind in self._places)

    def mutate(self, rng: random.Random) -> tuple[bytes, str]:
        """Return a changed program that compiles, and a line that says what changed."""
        for _ in range(_TRIES):
            edited, notes = self._bytes, []
            for place in sorted(self._pick(rng), key=lambda place: -place.start):
                old, new = edited[place.start : place.end].decode(), _replacement(place, rng)
                edited = edited[: place.start] + new.encode() + edited[place.end :]
                notes.append(f"{place.name or f'line {place.line}'}: {old} -> {new}")
            try:
                if self._is_python:
                    ast.parse(edited.decode())
            except SyntaxError:
                continue
            return edited.decode().encode(self._encoding), "; ".join(reversed(notes))
        raise NothingToEdit("no edit left it valid")

    def _pick(self, rng: random.Random) -> list[Place]:
        kinds = list(self._places)
        picked: dict[int, Place] = {}
        while not picked or rng.random() < _CHANCE_OF_ANOTHER_EDIT:
            kind = rng.choices(kinds, [_SHARES[kind] for kind in kinds])[0]
            place = rng.choice(self._places[kind])
            picked[place.start] = place
        return list(picked.values())

    def _find_numbers(self) -> Iterator[Place]:
        for found in _FOREIGN_TOKEN.finditer(self._bytes):
            if written := found["number"]:
                value = float(written) if b"." in written else int(written)
                line = bisect.bisect_right(self._line_starts, found.start())
                named = _FOREIGN_NAME.search(
                    self._bytes[self._line_starts[line - 1] : found.start()]
                )
                name = named and named[1].decode()
                kind = "constant" if name else "float" if b"." in written else "integer"
                yield Place(kind, line, name, *found.span(), value)

    def _find_places(self, tree: ast.AST) -> Iterator[Place]:
        pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
        while pending:
            node, name = pending.pop()
            # Positions inside f-strings are unreliable before Python 3.12.
            if isinstance(node, ast.JoinedStr):
                continue
            if isinstance(node, ast.Constant) and type(node.value) in (int, float):
                kind = "constant" if name else "float" if type(node.value) is float else "integer"
                yield Place(kind, node.lineno, name, self._start(node), self._end(node), node.value)
            for operator, left in _operators(node):
                yield from self._operator_place(operator, left)
            pending += [(child, _name(node, child, name)) for child in ast.iter_child_nodes(node)]

    def _operator_place(self, operator: ast.AST, left: ast.expr) -> Iterator[Place]:
        if type(operator) in _SWAPS:
            written, others = _SWAPS[type(operator)]
            # Only brackets, white space and comments can stand between an operand and its operator.
            before = re.compile(rb"(?:[\s)\\]|#.*)*").match(self._bytes, self._end(left))
            if before and self._bytes.startswith(written.encode(), start := before.end()):
                line = bisect.bisect_right(self._line_starts, start)
                yield Place("operator", line, None, start, start + len(written), others)

    def _start(self, node: ast.expr) -> int:
        return self._line_starts[node.lineno - 1] + node.col_offset

    def _end(self, node: ast.expr) -> int:
        return self._line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)


def _operators(node: ast.AST) -> list[tuple[ast.AST, ast.expr]]:
    """Return each of the node's operators with its left operand."""
    match node:
        case ast.BinOp(left=left) | ast.AugAssign(target=left):
            return [(node.op, left)]
        case ast.BoolOp():
            return [(node.op, left) for left in node.values[:-1]]
        case ast.Compare():
            return list(zip(node.ops, [node.left, *node.comparators], strict=False))
    return []


def _name(node: ast.AST, child: ast.AST, inherited: str | None) -> str | None:
    """Return the name that `child` is the value of: a module's constant, or a keyword's."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name if node.col_offset == 0 and child is node.value else None
        case ast.keyword():
            return node.arg
        case ast.arguments():
            named = [*node.posonlyargs, *node.args][::-1]
            pairs = [*zip(named, node.defaults[::-1], strict=False)]
            pairs += [(a, d) for a, d in zip(node.kwonlyargs, node.kw_defaults, strict=True) if d]
            return next((argument.arg for argument, default in pairs if default is child), None)
        case ast.UnaryOp() | ast.Tuple() | ast.List() | ast.Dict():
            return inherited
    return None


def _replacement(place: Place, rng: random.Random) -> str:
    if place.kind == "operator":
        return str(rng.choice(place.value))
    old, spread = place.value, rng.choice(_SPREADS)
    if isinstance(old, int):
        # In whole hundredths, since an integer may be too large for a float.
        new = old * round(100 * rng.lognormvariate(0, spread)) // 100
        while new == old:
            new = abs(old + rng.choice((-1, 1)) * math.ceil(rng.expovariate(1 / (1 + 4 * spread))))
        return str(new)
    if old == 0 or not math.isfinite(scaled := old * rng.lognormvariate(0, spread)):
        scaled = rng.random()
    return repr(float(f"{scaled:.4g}"))


def main(name: str, seed: str, *ranges: str) -> None:
    blocks = [range(*map(int, written.split(":"))) for written in ranges]
    try:
        with open(name, "rb") as file:
            source = EditableSource(file.read(), blocks, name.endswith(".py"))
        edited, note = source.mutate(random.Random(seed))
    except (OSError, NothingToEdit) as error:
        sys.exit(f"cannot mutate {name}: {error}")
    with open(name, "wb") as file:
        file.write(edited)
    with open(os.environ["HILLCLIMB_NOTES"], "w", encoding="utf-8") as notes:
        notes.write(note + "\n")
    print(note)


if __name__ == "__main__":
    main(*sys.argv[1:])
