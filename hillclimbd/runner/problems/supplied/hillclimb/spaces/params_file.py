"""Reading a `params.json`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from .. import _json_bytes
from .base import describe_error, one_line
from .declaration import PARAMS_FILE, Declaration, ParamsError, normalized, salvaged
from .values import fold_defaults, params_values

PARAMS_ENV = "HILLCLIMB_PARAMS"

_MAX_BYTES = 1 << 16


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
    return normalized(_document(raw, str(path)), str(path))


def parse(raw: bytes) -> Declaration:
    """Return a declaration's usable entries, each with its `value`, if any, as its `default`."""
    declared = salvaged(_document(raw, PARAMS_FILE))
    return fold_defaults(declared, params_values(declared))


def first_fault(raw: bytes) -> str | None:
    """Say what is wrong with a declaration, whether or not `parse` can use some of it."""
    try:
        normalized(_document(raw, PARAMS_FILE))
    except ParamsError as error:
        return str(error)
    return None


def _document(raw: bytes, source: str) -> object:
    if len(raw) > _MAX_BYTES:
        raise ParamsError(f"{source}: it is over {_MAX_BYTES} bytes")
    try:
        return _json_bytes.loads(raw, object_pairs_hook=_without_repeats)
    except RecursionError:
        fault = "it is nested too deep"
    except json.JSONDecodeError as error:
        fault = f"it is not plain JSON, without comments or trailing commas: {error}"
    except ValueError as error:
        fault = str(error)
    raise ParamsError(f"{source}: {fault}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` keeps the last of two equal keys, which would drop the first in silence."""
    found: dict[str, Any] = {}
    for key, item in pairs:
        if key in found:
            raise ValueError(f"the key {one_line(repr(key))} appears twice")
        found[key] = item
    return found
