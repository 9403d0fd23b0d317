"""Validation whose errors name the file, the key and the nearest right name."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from hillclimb_client.protocol.errors import InvalidArgument

M = TypeVar("M", bound=BaseModel)

# difflib's cutoffs. A likely typo of a key in the same block beats any match elsewhere.
_TYPO, _SIMILAR = 0.85, 0.6


def validate(
    model: type[M], data: object, source: str, other_keys: Iterable[str] = (), context: Any = None
) -> M:
    """`other_keys` are dotted keys that the caller handles, to suggest for a misspelt key."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as failure:
        # A misspelt key also makes the right one missing, and explains both.
        first = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise InvalidArgument(
            f"{source}: {_explain(first, [*other_keys, *dotted_keys(model)])}"
        ) from None


def without_blanks(model: type[BaseModel], document: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the keys that a file leaves blank, unless null means something for them."""
    kept = {}
    for key, value in document.items():
        field = model.model_fields.get(key)
        if field and value is None and field.default is not None:
            continue
        inner = next(_models_in(field), None) if field and isinstance(value, dict) else None
        kept[key] = without_blanks(inner, value) if inner else value
    return kept


def did_you_mean(wrong: str, names: Iterable[str]) -> str:
    """Return a sentence that offers the nearest name, or nothing."""
    nearest = difflib.get_close_matches(wrong, list(names), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _explain(error: ErrorDetails, known: list[str]) -> str:
    key = ".".join(map(str, error["loc"]))
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key {key}.{_suggest_key(key, known) or ' Remove it.'}"
        case "missing":
            return f"the key {key} is missing. Add it."
        case "value_error":
            cause = str(error["ctx"]["error"])
            return f"{key}: {cause}." if key else f"{cause}."
        case "string_too_short" if error["ctx"]["min_length"] == 1:
            return f"{key} is empty. Give some text."
        case "string_too_long":
            return f"{key} has over {error['ctx']['max_length']:,} characters. Shorten it."
        case "model_type" | "dict_type":
            return f"{key or 'the input'} should be a block of `key: value` pairs."
    given = error["input"]
    shown = f", not {given!r:.60}" if isinstance(given, str | int | float | None) else ""
    return f"{key} {error['msg'].removeprefix('Input ')}{shown}."


def _suggest_key(wrong: str, known: list[str]) -> str:
    """Match on the last part of the key, so that one in the wrong block is found too."""
    block, _, name = wrong.rpartition(".")
    keys = sorted(known, key=lambda key: key.rpartition(".")[0] == block)
    siblings = {k.rpartition(".")[2]: k for k in keys if k.rpartition(".")[0] == block}
    everywhere = {key.rpartition(".")[2]: key for key in keys}
    for by_name, cutoff in (siblings, _TYPO), (everywhere, _SIMILAR):
        if nearest := difflib.get_close_matches(name, by_name, n=1, cutoff=cutoff):
            return f" Did you mean {by_name[nearest[0]]}?"
    return ""


def dotted_keys(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for inner in _models_in(field):
            yield from (f"{name}.{key}" for key in dotted_keys(inner))


def _models_in(field: FieldInfo) -> Iterator[type[BaseModel]]:
    for kind in (field.annotation, *get_args(field.annotation)):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield kind
