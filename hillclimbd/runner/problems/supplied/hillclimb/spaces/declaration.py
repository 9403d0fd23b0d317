"""Validating a `params.json`, for the runner and for solutions alike."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .base import Violation, one_line

PARAMS_FILE = "params.json"
PARAM_TYPES = ("float", "int", "categorical")

Entry = dict[str, Any]
Declaration = dict[str, Entry]

_MAX_PARAMS = 100
# The width of a range must be finite too.
_MAX_MAGNITUDE = 1e300
# The tuner computes in floats, which skip whole numbers beyond this.
_MAX_WHOLE = 2**53
_VALUE_KEYS = ("default", "value")
_NUMBER_KEYS = ("low", "high", "step", *_VALUE_KEYS)
_TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


class ParamsError(ValueError):
    """A `params.json` is not a valid declaration."""


class _Fault(Exception):
    """Its arguments are what is wrong with an entry, and what was expected."""


def check_params_space(raw: object) -> list[Violation]:
    """Return the first fault of each entry."""
    return _read(raw)[1]


def normalized(raw: object, source: str = PARAMS_FILE) -> Declaration:
    """Return the declaration with real numbers and booleans, or raise `ParamsError`."""
    declared, violations = _read(raw)
    if violations:
        first = violations[0]
        raise ParamsError(f"{source}: {first.message}; expected {first.expected}")
    return declared


def salvaged(raw: object, source: str = PARAMS_FILE) -> Declaration:
    """Return what can be used of a declaration, so that one slip does not cost a candidate.

    Raise `ParamsError` if that is nothing, or only bare values.
    """
    declared = {}
    for name, entry in raw.items() if isinstance(raw, dict) and len(raw) <= _MAX_PARAMS else ():
        readings = (_read({name: each})[0] for each in _readings(entry))
        declared.update(next(filter(None, readings), {}))
    is_usable = isinstance(raw, dict) and any(isinstance(raw[name], dict) for name in declared)
    return declared if is_usable else normalized(raw, source)


def _readings(stated: object) -> Iterator[Entry]:
    """Yield an entry without its unknown keys, and then as a constant."""
    entry = stated if isinstance(stated, dict) else {"default": stated}
    kind = _kind(entry)
    yield {key: item for key, item in entry.items() if key in _keys_of(kind)}
    value = entry.get("default") if entry.get("value") is None else entry["value"]
    if kind in ("float", "int"):
        for each in kind, "float":
            yield {"type": each, "low": value, "high": value, "default": value}
    else:
        yield {"type": "categorical", "choices": [value], "default": value}


def _kind(entry: Entry) -> str:
    return str(entry.get("type")).strip().lower()


def _keys_of(kind: str) -> tuple[str, ...]:
    if kind == "categorical":
        return "type", "choices", *_VALUE_KEYS
    return "type", "log", *_NUMBER_KEYS


def _read(raw: object) -> tuple[Declaration, list[Violation]]:
    if not isinstance(raw, dict) or not 0 < len(raw) <= _MAX_PARAMS:
        expected = f"an object with 1 to {_MAX_PARAMS} entries"
        return {}, [Violation(PARAMS_FILE, "it is not a set of parameters", expected)]
    declared, violations = {}, []
    for name, entry in raw.items():
        try:
            named_well = isinstance(name, str) and name.isidentifier()
            _require(named_well, "is not a valid name", "a Python identifier")
            declared[name] = _entry(entry)
        except _Fault as fault:
            shown = one_line(repr(name)).strip("'")
            message, expected = fault.args
            violations.append(Violation(f"{PARAMS_FILE}[{shown}]", f"{shown} {message}", expected))
    return declared, violations


def _entry(stated: object) -> Entry:
    if not isinstance(stated, dict):
        raise _Fault("needs a default and a type", "an object, not a bare value")
    entry = {key: item for key, item in stated.items() if item is not None}
    kind = entry["type"] = _kind(entry)
    _require(kind in PARAM_TYPES, "has no known type", f"one of {', '.join(PARAM_TYPES)}")
    _require("default" in entry, "has no default", "the value to start from")
    keys = _keys_of(kind)
    for key in entry:
        _require(key in keys, f"has the unknown key {one_line(repr(key))}", ", ".join(keys))
    return _categorical(entry) if kind == "categorical" else _numeric(entry)


def _numeric(entry: Entry) -> Entry:
    _require("low" in entry and "high" in entry, "has no range", "a low and a high")
    for key in filter(entry.__contains__, _NUMBER_KEYS):
        number, fault = _as_number(entry[key]), f"has {one_line(repr(entry[key]))} as its {key}"
        _require(_is_number(number), fault, "a finite number")
        if entry["type"] == "int":
            _require(number == int(number), fault, "a whole number, since it is an int")
            _require(abs(number) <= _MAX_WHOLE, fault, "an int from -2**53 to 2**53")
            number = int(number)
        elif abs(number) > _MAX_WHOLE:  # Rounded later, a bound could fall outside itself.
            number = float(number)
        entry[key] = number
    if "log" in entry:
        entry["log"] = _as_truth(entry["log"])
        _require(isinstance(entry["log"], bool), "has an unclear log", "true or false")
    low, high = entry["low"], entry["high"]
    _require(low <= high, "has an empty range", "a low that is not above its high")
    for key in filter(entry.__contains__, _VALUE_KEYS):
        _require(low <= entry[key] <= high, "lies outside its range", f"a {key} of {low} to {high}")
    _require(entry.get("step", 1) > 0, "cannot move by its step", "a step above 0")
    _require(low > 0 or not entry.get("log"), "cannot use log", "a low above 0")
    return entry


def _categorical(entry: Entry) -> Entry:
    choices = entry.get("choices", [])
    _require(isinstance(choices, list) and choices, "has no choices", "a list of them")
    kinds = set(map(_kind_of_choice, choices))
    expected = "all numbers, all printable strings or all booleans"
    _require(len(kinds) == 1 and None not in kinds, "has unfit choices", expected)
    _require(len(set(choices)) == len(choices), "repeats a choice", "distinct choices")
    kind = kinds.pop()
    for key in filter(entry.__contains__, _VALUE_KEYS):
        value = entry[key]
        if kind is not str:
            value = _as_truth(value) if kind is bool else _as_number(value)
        chosen = _kind_of_choice(value) is kind and value in choices
        _require(chosen, "is not one of its choices", f"a {key} among {one_line(repr(choices))}")
        entry[key] = choices[choices.index(value)]
    return entry


def _kind_of_choice(choice: object) -> type | None:
    if isinstance(choice, bool):
        return bool
    if isinstance(choice, str):
        return str if choice.isprintable() else None
    return float if _is_number(choice) else None


def _as_number(item: Any) -> Any:
    """Take `"3"` for 3, and `"1e-4"` for 0.0001."""
    if isinstance(item, str):
        for convert in int, float:
            with suppress(ValueError):
                return convert(item)
    return item


def _as_truth(item: object) -> object:
    return _TRUTHS.get(str(item).strip().lower(), item)


def _is_number(item: object) -> bool:
    if isinstance(item, bool) or not isinstance(item, (int, float)):
        return False
    return abs(item) < _MAX_MAGNITUDE


def _require(condition: object, message: str, expected: str) -> None:
    if not condition:
        raise _Fault(message, expected)
