"""Tunable parameters, for solutions: `from hillclimb import spaces; spaces.params()`.

This runs in the problem's runtime, so it needs nothing but the standard library. The runner checks
declarations with it too, so that both sides agree on what is valid.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

__all__ = ["PARAMS_ENV", "PARAMS_FILE", "PARAM_TYPES", "ParamsError", "params"]

PARAMS_FILE = "params.json"
PARAMS_ENV = "HILLCLIMB_PARAMS"
PARAM_TYPES = ("float", "int", "categorical")

_MAX_PARAMS = 100
_MAX_BYTES = 1 << 16
_RANGE_KEYS = {"low", "high", "log", "step"}


class ParamsError(ValueError):
    """A `params.json` is not a valid declaration."""


def params(
    defaults: Mapping[str, Any] | None = None, path: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Return `defaults`, overlaid with this trial's values. Without a file there are none."""
    try:
        with open(path or os.environ.get(PARAMS_ENV) or PARAMS_FILE, "rb") as file:
            declared = parse(file.read())
    except FileNotFoundError:
        declared = {}
    return {**(defaults or {}), **{name: entry["default"] for name, entry in declared.items()}}


def parse(raw: bytes) -> dict[str, dict[str, Any]]:
    """Return a declaration's entries, each with its `value`, if any, as its `default`."""
    try:
        _require(len(raw) <= _MAX_BYTES, f"it is over {_MAX_BYTES} bytes")
        declared = json.loads(raw)
        _require(isinstance(declared, dict) and declared, "it should be an object with entries")
        _require(len(declared) <= _MAX_PARAMS, f"it has more than {_MAX_PARAMS} entries")
        return {name: _entry(name, entry) for name, entry in declared.items()}
    except (ValueError, OverflowError, RecursionError) as error:
        raise ParamsError(f"{PARAMS_FILE}: {error}") from None


def _entry(name: str, entry: Any) -> dict[str, Any]:
    _require(name.isidentifier(), f"{name!a} is not a Python identifier")
    has_both = isinstance(entry, dict) and entry.get("type") in PARAM_TYPES and "default" in entry
    _require(has_both, f"{name} needs a default and a type, one of {', '.join(PARAM_TYPES)}")
    categorical = entry["type"] == "categorical"
    unknown = (
        set(entry) - {"type", "default", "value"} - ({"choices"} if categorical else _RANGE_KEYS)
    )
    _require(not unknown, f"{name} has the unknown key {min(unknown, default='')!a}")
    if not categorical:
        entry = {key: _as_number(item, entry["type"]) for key, item in entry.items()}
    values = [entry["default"], entry.get("value", entry["default"])]
    (_check_choices if categorical else _check_range)(name, entry, values)
    value = float(values[1]) if entry["type"] == "float" else values[1]
    return {key: item for key, item in entry.items() if key != "value"} | {"default": value}


def _check_choices(name: str, entry: dict[str, Any], values: list[Any]) -> None:
    choices = entry.get("choices")
    _require(isinstance(choices, list) and choices, f"{name} needs a list of choices")
    assert isinstance(choices, list)
    kinds = {float if _is_number(choice) else type(choice) for choice in choices}
    alike = len(kinds) == 1 and kinds <= {float, str, bool}
    plain = alike and all(_is_number(c) or str(c).isprintable() for c in choices)
    finite = plain and all(not isinstance(c, float) or math.isfinite(c) for c in choices)
    _require(
        finite and len(set(choices)) == len(choices), f"{name} needs distinct choices of one type"
    )
    _require(all(value in choices for value in values), f"{name} is not one of its choices")


def _check_range(name: str, entry: dict[str, Any], values: list[Any]) -> None:
    low, high, step = entry.get("low"), entry.get("high"), entry.get("step")
    numbers = [low, high, *values, *([] if step is None else [step])]
    _require(all(map(_is_number, numbers)), f"{name} needs numbers as its low, high and default")
    whole = all(isinstance(number, int) for number in numbers)
    _require(whole or entry["type"] == "float", f"{name} is an int, so its numbers must be too")
    _require(entry["low"] < entry["high"], f"{name} needs a low below its high")
    _require(all(low <= value <= high for value in values), f"{name} lies outside its range")
    _require(step is None or step > 0, f"{name} needs a step above 0")
    _require(isinstance(entry.get("log", False), bool), f"{name} needs true or false as its log")
    _require(not entry.get("log") or entry["low"] > 0, f"{name} needs a low above 0 to use log")


def _as_number(item: Any, kind: str) -> Any:
    """Take `"3"` for 3, and 3.0 too where an int is meant."""
    if isinstance(item, str):
        with suppress(ValueError):
            item = float(item)
    return int(item) if kind == "int" and isinstance(item, float) and item.is_integer() else item


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
