"""The stored form of a type that validates input: the same keys, checked only for their types.

A stored value was valid when it was written, so it is read without today's limits, choices and
conversions. A key that has been added since gets its default, and an unknown key is dropped.
"""

from contextlib import suppress
from functools import cache, partial
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import BeforeValidator, ValidationError, create_model

from hillclimbd.model.base import Model

M = TypeVar("M", bound=Model)


def read_stored(model: type[M], data: object) -> M:
    # Nearly all stored values still pass today's rules, and that way is several times faster.
    with suppress(ValidationError):
        return model.model_validate(data)
    return cast(M, model.model_construct(**dict(_stored_type(model).model_validate(data))))


def as_stored(model: type[Model]) -> BeforeValidator:
    """For a field of a stored type: `Annotated[Problem, as_stored(Problem)]`."""
    return BeforeValidator(partial(read_stored, model))


@cache
def _stored_type(model: type[Model]) -> type[Model]:
    fields: dict[str, Any] = {
        name: (_plain(each.annotation), each.get_default(call_default_factory=True))
        for name, each in model.model_fields.items()
    }
    extra = "allow" if model.model_config["extra"] == "allow" else "ignore"
    return create_model(model.__name__, __base__=Model, __cls_kwargs__={"extra": extra}, **fields)


def _plain(kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _plain(arguments[0])
    if origin is Literal:
        return type(arguments[0])
    if origin:
        return (Union if origin is UnionType else origin)[tuple(map(_plain, arguments))]
    return Annotated[kind, as_stored(kind)] if issubclass(kind, Model) else kind
