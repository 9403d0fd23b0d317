"""Reading the `env` setting. In a layer it maps names to values, or to None for the shell's."""

import re
from collections.abc import Mapping
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.base import inline_yaml

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def parse_env(key: str, written: object, source: str) -> dict[str, str | None]:
    """Read `env`, as a list of `NAME` or `NAME=VALUE`, or one `env.NAME`. Return dotted keys."""
    if key != "env":
        return dict([_checked(key.removeprefix("env."), written, source)])
    try:
        listed = [] if written is None else inline_yaml(written)
    except ValueError as error:
        raise InvalidArgument(f"{source}: env: {error}.") from None
    if isinstance(listed, dict):
        return dict(_checked(str(name), value, source) for name, value in listed.items())
    words = [listed] if isinstance(listed, str) else listed
    if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
        raise InvalidArgument(f"{source}: env should be a list such as [DATA_DIR, N_ITEMS=100].")
    parts = (word.partition("=") for word in words)
    return dict(_checked(name, value if sign else None, source) for name, sign, value in parts)


def env_values(layer: Mapping[str, Any]) -> dict[str, str]:
    return {name: value for name, value in layer.get("env", {}).items() if value is not None}


def _checked(name: str, value: object, source: str) -> tuple[str, str | None]:
    if not _NAME.fullmatch(name):
        raise InvalidArgument(
            f"{source}: env: {name!r:.40} is not the name of a variable. Give NAME or NAME=VALUE,"
            " one for each --env."
        )
    if name.startswith("HILLCLIMB_") or name == "TMPDIR":
        raise InvalidArgument(
            f"{source}: env cannot name {name}, which is reserved for hillclimbd. Remove it."
        )
    is_text = isinstance(value, str) and "\0" not in value
    if not (value is None or is_text or type(value) in (int, float)):
        raise InvalidArgument(f"{source}: env: the value of {name} should be text. Quote it.")
    return f"env.{name}", None if value is None else str(value)
