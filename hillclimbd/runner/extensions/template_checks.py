"""Refusing a template that names what no prompt has. It is only parsed: nothing of it runs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, meta, nodes

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.prompt_templates import REPLACEABLE, environment_with
from hillclimbd.model.prompt_templates.variables import ATTEMPT, OF_INCLUDED, REVIEW
from hillclimbd.model.validation import did_you_mean

# As in `variables`. None stands for anything.
Shape = Any
_IMPLICIT = ("loop", "caller", "varargs", "kwargs", "self", "super")


def check_templates(folder: Path, templates: dict[str, str]) -> None:
    environment, trees = environment_with(templates), {}
    for name, source in templates.items():
        with _naming(folder / name):
            trees[name] = environment.parse(source)
    # An included file sees the names of the one that includes it.
    defined = {each for tree in trees.values() for each in _defined_in(tree)}
    for name, tree in trees.items():
        with _naming(folder / name):
            _Scope(environment, name, defined, {*REPLACEABLE, *templates}).check(tree)
    used = {each for tree in trees.values() for each in meta.find_referenced_templates(tree)}
    # None stands for a name that is put together as the template runs.
    for name in sorted(templates.keys() - used - REPLACEABLE.keys()) if None not in used else ():
        hint = (
            did_you_mean(name, REPLACEABLE) or f" Name it one of {', '.join(sorted(REPLACEABLE))}."
        )
        raise InvalidArgument(f"{folder / name} replaces no template, and none includes it.{hint}")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as fault:
        raise InvalidArgument(f"{path}, line {fault.lineno}: {fault.message}") from None
    except RecursionError:
        raise InvalidArgument(f"{path} is nested too deep. Simplify it.") from None


def _defined_in(tree: nodes.Node) -> Iterator[str]:
    pending = [tree]
    while pending:
        match node := pending.pop():
            case (
                nodes.Name(name=name, ctx="store" | "param")
                | nodes.Macro(name=name)
                | nodes.Import(target=name)
            ):
                yield name
            case nodes.FromImport():
                yield from (each if isinstance(each, str) else each[1] for each in node.names)
        pending += node.iter_child_nodes()


class _Scope:
    """It is lenient: a name that any of the templates defines counts everywhere."""

    def __init__(
        self, environment: Environment, template: str, defined: set[str], files: set[str]
    ) -> None:
        self._environment = environment
        self._files = files
        given = REVIEW if template.startswith("review") else ATTEMPT
        # Another of the user's files can be included from anywhere.
        given = given if template in REPLACEABLE else ATTEMPT | REVIEW
        is_included = template not in REPLACEABLE or template in ("summary.j2", "feedback.j2")
        self._shapes: dict[str, Shape] = dict.fromkeys([*environment.globals, *_IMPLICIT, *defined])
        self._shapes |= given | (OF_INCLUDED if is_included else {})

    def check(self, node: nodes.Node) -> None:
        filters, tests = self._environment.filters, self._environment.tests
        match node:
            case nodes.For(target=nodes.Name(name=name)):
                shape, outside = self._shape_of(node.iter), self._shapes
                self._shapes = outside | {name: shape[0] if isinstance(shape, list) else None}
                for child in (*filter(None, [node.test]), *node.body, *node.else_):
                    self.check(child)
                self._shapes = outside
            case nodes.Name(ctx="load") | nodes.Getattr() | nodes.Getitem():
                self._shape_of(node)
            case nodes.Name(name=name):
                self._shapes[name] = None
            case nodes.Filter(name="default" | "d") | nodes.Test(name="defined" | "undefined"):
                pass
            case nodes.Filter() if node.name not in filters:
                raise _unknown(node, f"filter {node.name}", node.name, filters)
            case nodes.Test() if node.name not in tests:
                raise _unknown(node, f"test {node.name}", node.name, tests)
            case nodes.Include(ignore_missing=True):
                pass
            case (
                nodes.Include(template=nodes.Const(value=str(file)))
                | nodes.Extends(template=nodes.Const(value=str(file)))
                | nodes.Import(template=nodes.Const(value=str(file)))
                | nodes.FromImport(template=nodes.Const(value=str(file)))
            ) if file not in self._files:
                raise _unknown(node, f"template {file}", file, self._files)
            case _:
                for child in node.iter_child_nodes():
                    self.check(child)

    def _shape_of(self, node: nodes.Node) -> Shape:
        match node:
            case nodes.Name(name=name) if name not in self._shapes:
                raise _unknown(node, f"variable {name}", name, self._shapes)
            case nodes.Name(name=name):
                return self._shapes[name]
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=key)):
                shape = self._shape_of(node.node)
                if isinstance(shape, list) and isinstance(key, str) and not hasattr(list, key):
                    raise TemplateSyntaxError(f"a list has no {key}; write [0].{key}", node.lineno)
                if not isinstance(shape, dict) or (key not in shape and hasattr(dict, str(key))):
                    return shape[0] if isinstance(shape, list) and isinstance(key, int) else None
                if key not in shape:
                    raise _unknown(node, f"field {key}", str(key), shape)
                return shape[key]
            case nodes.Getitem():
                self.check(node.node)
                self.check(node.arg)
            case _:
                self.check(node)
        return None


def _unknown(node: nodes.Node, what: str, name: str, known: Collection[str]) -> TemplateSyntaxError:
    hint = did_you_mean(name, known) or f" There are: {', '.join(sorted(known))}."
    return TemplateSyntaxError(f"there is no {what}.{hint}", node.lineno)
