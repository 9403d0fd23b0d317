"""Turning the bytes of a hand-written file into text or data."""

import codecs
from typing import Any

import yaml

from hillclimb_client.errors import InvalidArgument

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(raw: bytes) -> str:
    """Read text however an editor saved it, with Unix line ends."""
    encoding = next((name for mark, name in _MARKS.items() if raw.startswith(mark)), "utf-8")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop a setting in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(raw: bytes, source: str) -> object:
    try:
        return yaml.load(decode(raw), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tab = "'\\t'" in (error.problem or "")
        cause = "a tab stands where YAML takes only spaces" if tab else error.problem
        raise InvalidArgument(f"{source}{line}: {cause}. Correct the YAML there.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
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
