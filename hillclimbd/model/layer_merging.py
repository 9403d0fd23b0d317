"""Combining layers of settings, which are nested dicts."""

from collections.abc import Mapping
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument


def merge(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in higher.items():
        both_blocks = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_blocks else value
    return merged


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"a.b": 1}` into `{"a": {"b": 1}}`."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        if not all(key.split(".")):
            raise InvalidArgument(f"{key!r} is not a setting; write it like budget.total_s.")
        for part in reversed(key.split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return nested
