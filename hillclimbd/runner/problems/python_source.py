"""Learning what a user's Python files say, without running them."""

import ast
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hillclimbd.runner.problems.reading import read_text

Function = ast.FunctionDef | ast.AsyncFunctionDef

_TEXT_FILE = re.compile(r"[^\n\0]{1,200}\.(md|txt)")
# Names that refer to each other can describe a text of any size.
_MAX_STEPS = 1000


def parse(text: str) -> ast.Module | None:
    """None is no fault of the file's, since the runtime's Python may be newer than ours."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse(text)
    return None


def imported_modules(text: str) -> set[str]:
    statements = re.findall(r"(?m)^[ \t]*(?:from +(\w+)|import +([\w., ]+))", text)
    return {name for each in statements for name in re.findall(r"(?<![\w.])\w+", "".join(each))}


def strings_in(tree: ast.AST) -> set[str]:
    """Return its string literals, and the names of the keyword arguments that it passes."""
    nodes = list(ast.walk(tree))
    literals = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return literals | {n.arg for n in nodes if isinstance(n, ast.keyword) and n.arg}


def last_name(node: ast.AST | None) -> object:
    """Return `b` for each of `b`, `a.b`, `a["b"]` and `"b"`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Constant(value=key) | ast.Subscript(slice=ast.Constant(value=key)):
            return key
    return None


class Source:
    """Some Python files as one namespace, in which the earlier file's names come first."""

    def __init__(self, *paths: Path) -> None:
        texts = list(map(read_text, paths))
        self.text = "\n".join(texts)
        self._trees = list(filter(None, map(parse, texts)))
        self.nodes = [node for tree in self._trees for node in ast.walk(tree)]
        top = (node for tree in reversed(self._trees) for node in tree.body)
        self.functions = {node.name: node for node in top if isinstance(node, Function)}

    def has_string(self, *strings: str) -> bool:
        """Whether the code has one of these. A comment does not count."""
        if not self._trees:
            return any(re.search(rf"""["']{re.escape(each)}["']""", self.text) for each in strings)
        return any(strings_in(tree).intersection(strings) for tree in self._trees)

    def has_flag(self, name: str) -> bool:
        return self.has_string(name, f"--{name}")

    def given_to(self, name: str) -> list[ast.expr]:
        """Return what is passed as `name=`, or stored under that key or attribute."""
        found: list[ast.expr] = []
        for node in self.nodes:
            match node:
                case ast.keyword(arg=key, value=value) if key == name:
                    found.append(value)
                case ast.Dict(keys=keys, values=values):
                    found += (v for k, v in zip(keys, values, strict=True) if last_name(k) == name)
                case ast.Assign(targets=[ast.Subscript() | ast.Attribute() as target]):
                    found += [node.value] * (last_name(target) == name)
        return found

    def definition(self, name: str) -> ast.expr | None:
        """Return the first value of a variable, with all that `+=` adds to it."""
        value = None
        for node in self.nodes:
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=bound)], value=given)
                    | ast.AnnAssign(target=ast.Name(id=bound), value=given)
                    | ast.withitem(optional_vars=ast.Name(id=bound), context_expr=given)
                ) if bound == name:
                    value = value or given
                case ast.AugAssign(target=ast.Name(id=bound)) if bound == name and value:
                    value = ast.BinOp(value, node.op, node.value)
        return value

    def text_given_to(self, name: str, folder: Path) -> str | None:
        """Work out that text, which may be read from a file in `folder`."""
        for value in filter(None, [*self.given_to(name), self.definition(name)]):
            with suppress(RecursionError):
                if text := _TextReader(self, folder).text(value):
                    return text.strip()
        return None


class _TextReader:
    """Evaluates the ways in which a prompt is commonly put together. Any other gives None."""

    def __init__(self, source: Source, folder: Path) -> None:
        self._source = source
        self._folder = folder
        self._steps = 0

    def text(self, node: ast.AST | None) -> str | None:
        match self._follow(node):
            case ast.Constant(value=str() | int() | float() as value):
                return str(value)
            case ast.FormattedValue(value=inner):
                return self.text(inner) or f"{{{ast.unparse(inner)}}}"
            case ast.JoinedStr(values=parts):
                return self._join("", parts)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._join("", [left, right])
            case ast.Call() as call:
                return self._result(call)
        return None

    def _result(self, call: ast.Call) -> str | None:
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        match last_name(call.func), list(map(self._follow, call.args)):
            case "strip" | "lstrip" | "rstrip", _:
                return self.text(owner)
            case "dedent" | "cleandoc", [inner]:
                return textwrap.dedent(self.text(inner) or "") or None
            case "join", [ast.List(elts=parts) | ast.Tuple(elts=parts)]:
                return self._join(self.text(owner) or "", parts)
            case "format", []:
                text = self.text(owner)
                for field in (each for each in call.keywords if each.arg):
                    value = self.text(ast.FormattedValue(field.value, -1))
                    text = text and text.replace(f"{{{field.arg}}}", value or "")
                return text
            case "read" | "read_text", _:
                return self._read(owner)
        return None

    def _join(self, separator: str, parts: list[ast.expr]) -> str | None:
        texts = [text for part in parts if (text := self.text(part)) is not None]
        return separator.join(texts) if len(texts) == len(parts) else None

    def _read(self, path: ast.expr | None) -> str | None:
        """The text goes into prompts, so it comes from nowhere but the problem's own folder."""
        for name in filter(_TEXT_FILE.fullmatch, self._strings(path)):
            places = (each / Path(name).name for each in (self._folder, *self._folder.glob("*/")))
            for place in filter(Path.is_file, places):
                if place.resolve().is_relative_to(self._folder):
                    return read_text(place)
        return None

    def _strings(self, node: ast.AST | None) -> Iterator[str]:
        node = self._follow(node)
        if isinstance(node, ast.Constant):
            yield str(node.value)
        for inner in ast.iter_child_nodes(node) if node else ():
            yield from self._strings(inner)

    def _follow(self, node: ast.AST | None) -> ast.AST | None:
        while isinstance(node, ast.Name):
            self._steps += 1
            node = self._source.definition(node.id) if self._steps < _MAX_STEPS else None
        return node
