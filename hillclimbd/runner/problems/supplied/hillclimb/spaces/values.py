"""Reading and setting the values in a parameter declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .declaration import Declaration, Entry, normalized


def params_values(raw: Declaration) -> dict[str, Any]:
    """Return each entry's `value`, or else its `default`, as its declared type."""
    values = {}
    for name, entry in normalized(raw).items():
        value = entry["value" if "value" in entry else "default"]
        values[name] = float(value) if entry["type"] == "float" else value
    return values


def with_values(raw: Declaration, values: Mapping[str, Any]) -> Declaration:
    """Return a trial's copy, in which every entry has a `value`: the given one, or its default."""
    return {
        name: {**entry, "value": values.get(name, entry["default"])} for name, entry in raw.items()
    }


def fold_defaults(raw: Declaration, values: Mapping[str, Any]) -> Declaration:
    """Return a child's copy, which has the given values as its defaults, and no `value`."""
    return {
        name: {key: item for key, item in entry.items() if key != "value"}
        | {"default": values.get(name, entry["default"])}
        for name, entry in raw.items()
    }


def describe_params(raw: Declaration, values: Mapping[str, Any] | None = None) -> str:
    """Return a line for each parameter."""
    lines = []
    for name, entry in sorted(normalized(raw).items()):
        now = f"; now {values[name]!r}" if values and name in values else ""
        lines.append(f"{name} = {entry['default']!r} ({_describe_range(entry)}){now}")
    return "\n".join(lines)


def _describe_range(entry: Entry) -> str:
    if entry["type"] == "categorical":
        return " or ".join(map(repr, entry["choices"]))
    step = f" in steps of {entry['step']}" if "step" in entry else ""
    scale = ", on a log scale" if entry.get("log") else ""
    return f"{entry['type']} from {entry['low']} to {entry['high']}{step}{scale}"
