"""Refusing a template that names what no prompt has. It is only parsed: nothing of it runs."""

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
    environment, used = environment_with(templates), set(REPLACEABLE)
    for name, source in templates.items():
        try:
            tree = environment.parse(source)
            for other in filter(None, meta.find_referenced_templates(tree)):
                if other not in REPLACEABLE | templates:
                    raise TemplateSyntaxError(f"there is no template {other}", 1)
                used.add(other)
            _Scope(environment, name).check(tree)
        except TemplateSyntaxError as fault:
            raise InvalidArgument(
                f"{folder / name}, line {fault.lineno}: {fault.message}"
            ) from None
        except RecursionError:
            raise InvalidArgument(f"{folder / name} is nested too deep. Simplify it.") from None
    for name in sorted(templates.keys() - used):
        hint = (
            did_you_mean(name, REPLACEABLE) or f" Name it one of {', '.join(sorted(REPLACEABLE))}."
        )
        raise InvalidArgument(f"{folder / name} replaces no template, and none includes it.{hint}")


class _Scope:
    """One for the whole template, which is lenient but never refuses a sound one."""

    def __init__(self, environment: Environment, template: str) -> None:
        self._environment = environment
        given = REVIEW if template.startswith("review") else ATTEMPT
        # Another of the user's files can be included from anywhere.
        given = given if template in REPLACEABLE else ATTEMPT | REVIEW
        is_included = template not in REPLACEABLE or template in ("summary.j2", "feedback.j2")
        self._shapes: dict[str, Shape] = dict.fromkeys([*environment.globals, *_IMPLICIT])
        self._shapes |= given | (OF_INCLUDED if is_included else {})

    def check(self, node: nodes.Node) -> None:
        match node:
            case nodes.For(target=nodes.Name(name=name)):
                shape = self._shape_of(node.iter)
                self._shapes[name] = shape[0] if isinstance(shape, list) else None
                children = [*filter(None, [node.test]), *node.body, *node.else_]
            case nodes.Name(ctx="load") | nodes.Getattr() | nodes.Getitem():
                self._shape_of(node)
                children = []
            case _:
                self._define(node)
                children = list(node.iter_child_nodes())
        for child in children:
            self.check(child)

    def _define(self, node: nodes.Node) -> None:
        match node:
            case nodes.Name(name=name) | nodes.Macro(name=name) | nodes.Import(target=name):
                self._shapes[name] = None
            case nodes.FromImport():
                self._shapes |= {e if isinstance(e, str) else e[1]: None for e in node.names}
            case nodes.Filter() if node.name not in self._environment.filters:
                raise _unknown(node, f"filter {node.name}", node.name, self._environment.filters)

    def _shape_of(self, node: nodes.Node) -> Shape:
        match node:
            case nodes.Name(name=name) if name not in self._shapes:
                raise _unknown(node, f"variable {name}", name, self._shapes)
            case nodes.Name(name=name):
                return self._shapes[name]
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=key)):
                shape = self._shape_of(node.node)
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


def _unknown(node: nodes.Node, what: str, name: str, known: dict[str, Any]) -> TemplateSyntaxError:
    hint = did_you_mean(name, known) or f" There are: {', '.join(sorted(known))}."
    return TemplateSyntaxError(f"there is no {what}.{hint}", node.lineno)
