"""JSON form of the run context, cached so that it is serialized once and parsed once."""

import weakref
from functools import lru_cache
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from hillclimbd.model.run import RunContext

_CONTEXTS_IN_USE = 64

# Keyed by identity, since a context holds lists and so has no hash.
_texts: dict[int, str] = {}
_parse = lru_cache(_CONTEXTS_IN_USE)(RunContext.model_validate_json)


def _as_text(context: RunContext) -> str:
    if id(context) not in _texts:
        _texts[id(context)] = context.model_dump_json()
        weakref.finalize(context, _texts.pop, id(context))
    return _texts[id(context)]


def _as_context(value: RunContext | str) -> RunContext:
    return value if isinstance(value, RunContext) else _parse(value)


ContextJson = Annotated[RunContext, PlainValidator(_as_context), PlainSerializer(_as_text)]
