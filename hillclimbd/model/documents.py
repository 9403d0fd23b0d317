"""Reading users' YAML files."""

import re
from typing import Any

import yaml

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.text_encoding import decode

# An alias counts as all the values that it refers to.
_MAX_VALUES = 20_000
_MAX_DEPTH = 32

# YAML 1.1 would read 010 as 8, 1:30 as 90 and 2024-01-01 as a date, and 1e-4 as text.
_PLAIN_NUMBERS = {
    "int": r"[-+]?(0|[1-9][0-9]{0,30}(_[0-9]{3})*)$",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?$",
}
_KEPT_TYPES = ("bool", "null", "merge")
# Indentation in the first group, or else a tab that is not escaped.
_INDENT_OR_TAB = re.compile(r"(?m)(^[ \t]+(?=[^ \t\n]))|(?<!\\)\t")


class _Loader(yaml.SafeLoader):
    """Adds limits on size and depth, and accepts tabs and no-break spaces between tokens."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if each[0].endswith(_KEPT_TYPES)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._layout = _INDENT_OR_TAB.sub(lambda m: m[1] or " ", text.replace("\xa0", " ")) + "\0"
        self._values = 0
        # For the document and each unfinished node, the depth of its deepest child so far.
        self._open = [0]
        # For each finished node, how many values it holds and how deep it is.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def peek(self, index: int = 0) -> str:
        """The scanner finds tokens with this, and then copies their values from the real text."""
        return self._layout[self.pointer + index]

    def scan_plain(self) -> yaml.ScalarToken:
        token: yaml.ScalarToken = super().scan_plain()
        token.value = re.sub("[\t\xa0]", " ", token.value)
        return token

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Count while reading, so that a file beyond the limits is refused at once."""
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        self._require(len(self._open) <= _MAX_DEPTH, f"it is nested over {_MAX_DEPTH} deep", event)
        self._open.append(0)
        node = super().compose_node(parent, index)
        levels = self._open.pop() + 1
        if isinstance(event, yaml.AliasEvent):
            self._require(node in self._extents, "an alias stands inside what it names", event)
            values, levels = self._extents[node]
            fits = len(self._open) - 1 + levels <= _MAX_DEPTH
            self._require(fits, f"its aliases nest it over {_MAX_DEPTH} deep", event)
            self._values += values
        else:
            self._values += 1
            self._extents[node] = self._values - before, levels
        self._open[-1] = max(self._open[-1], levels)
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


def parse_yaml(raw: bytes, source: str) -> object:
    text = decode(raw)
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        tab = mark and text.startswith("\t", mark.index)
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
