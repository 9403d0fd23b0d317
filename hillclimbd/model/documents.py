"""Turning the bytes of a hand-written file into text or data."""

import codecs
import re
from typing import Any

import yaml

from hillclimb_client.protocol.errors import InvalidArgument

# Aliases count as what they stand for.
_MAX_VALUES = 20_000
_MAX_DEPTH = 32

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# YAML 1.1 would read 010 as 8, 1:30 as 90 and 2024-01-01 as a date, and 1e-4 as text.
_PLAIN_NUMBERS = {
    "int": r"[-+]?(0|[1-9][0-9]{0,30}(_[0-9]{3})*)$",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?$",
}
_KEPT_TYPES = ("bool", "null", "merge")


def decode(raw: bytes) -> str:
    """Read text however an editor saved it, with Unix line ends."""
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(raw: bytes) -> str:
    for mark, name in _MARKS.items():
        if raw.startswith(mark):
            return name
    # UTF-16 without a mark shows in the zero half of its first character.
    if len(raw) % 2 == 0 and raw[:2].count(0) == 1:
        return "utf-16-le" if raw[0] else "utf-16-be"
    return "utf-8"


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if each[0].endswith(_KEPT_TYPES)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._depth = 0
        # The values and the levels in each node that is complete.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Count while reading, so that a file beyond the limits is refused at once."""
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        self._require(self._depth < _MAX_DEPTH, f"it is nested over {_MAX_DEPTH} deep", event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._require(node in self._extents, "an alias stands inside what it names", event)
            values, levels = self._extents[node]
            fits = self._depth + levels <= _MAX_DEPTH
            self._require(fits, f"its aliases nest it over {_MAX_DEPTH} deep", event)
            self._values += values
        else:
            self._values += 1
            levels = max((self._extents[child][1] for child in _children(node)), default=0)
            self._extents[node] = self._values - before, levels + 1
        fits = self._values <= _MAX_VALUES
        self._require(fits, f"it has over {_MAX_VALUES:,} values, aliases counted in full", event)
        return node

    def compose_mapping_node(self, anchor: dict[Any, yaml.Node]) -> yaml.MappingNode:
        """PyYAML keeps the last of two equal keys, which would drop a setting in silence."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                self._require(key.value not in seen, f"the key {key.value} appears twice", key)
                seen.add(key.value)
        return node

    @staticmethod
    def _require(holds: bool, problem: str, place: Any) -> None:
        if not holds:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


for _type, _pattern in _PLAIN_NUMBERS.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_type}", re.compile(_pattern), list("-+.0123456789")
    )


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _with_plain_spaces(line: str) -> str:
    """Web pages indent with no-break spaces, and only a tab that indents is ambiguous."""
    line = line.replace("\xa0", " ").rstrip(" \t")
    content = line.lstrip(" \t")
    return line[: len(line) - len(content)] + content.replace("\t", " ")


def parse_yaml(raw: bytes, source: str) -> object:
    text = "\n".join(map(_with_plain_spaces, decode(raw).split("\n")))
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tab = "'\\t'" in (error.problem or "")
        cause = "a tab stands where YAML takes only spaces" if tab else error.problem
        raise InvalidArgument(f"{source}{line}: {cause}. Correct the YAML there.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise InvalidArgument(f"{source}: not readable as YAML: {cause}.") from None


def parse_mapping(raw: bytes, source: str) -> dict[str, Any]:
    """Parse a YAML file of `key: value` lines. An empty file has no keys."""
    document = parse_yaml(raw, source)
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise InvalidArgument(f"{source}: expected `key: value` lines at the top level.")
    return {str(key): value for key, value in document.items()}
