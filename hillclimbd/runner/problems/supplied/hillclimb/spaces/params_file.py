"""Reading a `params.json`, however an editor saved it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from .base import describe_error, one_line
from .declaration import PARAMS_FILE, Declaration, ParamsError, normalized
from .values import fold_defaults, params_values

PARAMS_ENV = "HILLCLIMB_PARAMS"

_MAX_BYTES = 1 << 16
_MAX_DEPTH = 8
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"?|[][{}]', re.DOTALL)
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


def params(
    defaults: Mapping[str, Any] | None = None, path: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Return `defaults`, overlaid with this trial's values. Without a file there are none."""
    path = path or os.environ.get(PARAMS_ENV) or PARAMS_FILE
    values = params_values(load_params_file(path)) if os.path.exists(path) else {}
    return {**(defaults or {}), **values}


def load_params_file(path: str | os.PathLike[str]) -> Declaration:
    try:
        with open(path, "rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ParamsError(f"{path}: {describe_error(error)}") from None
    return _declaration(raw, str(path))


def parse(raw: bytes) -> Declaration:
    """Return a declaration's entries, each with its `value`, if any, as its `default`."""
    declared = _declaration(raw, PARAMS_FILE)
    return fold_defaults(declared, params_values(declared))


def _declaration(raw: bytes, source: str) -> Declaration:
    if len(raw) > _MAX_BYTES:
        raise ParamsError(f"{source}: it is over {_MAX_BYTES} bytes")
    text = _decode(raw)
    # The parser recurses, and a solution may have lifted the limit that would stop it.
    if json_depth(text) > _MAX_DEPTH:
        raise ParamsError(f"{source}: it is nested over {_MAX_DEPTH} deep")
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        fault = f"it is not plain JSON, without comments or trailing commas: {error}"
        raise ParamsError(f"{source}: {fault}") from None
    except ValueError as error:
        raise ParamsError(f"{source}: {error}") from None
    return normalized(document, source)


def _decode(raw: bytes) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def json_depth(text: str) -> int:
    changes = (_DEPTH_CHANGE.get(token, 0) for token in _STRING_OR_BRACKET.findall(text))
    return max(accumulate(changes), default=0)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` keeps the last of two equal keys, which would drop the first in silence."""
    found: dict[str, Any] = {}
    for key, item in pairs:
        if key in found:
            raise ValueError(f"the key {one_line(repr(key))} appears twice")
        found[key] = item
    return found
