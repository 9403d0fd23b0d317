"""The base types of JSON-RPC requests, from a client to the daemon and from it to a runner."""

import json
import re
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from hillclimbd.model.base import Model

Reply = TypeVar("Reply")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Call(Model, Generic[Reply]):
    """Subclasses name a JSON-RPC method. Their fields are its parameters."""

    method: ClassVar[str]

    @classmethod
    def parse_reply(cls, result: object) -> Reply:
        return cast(Reply, _reply_type(cls).validate_python(result))


@cache
def _reply_type(call: type) -> TypeAdapter[Any]:
    generics = (getattr(base, "__pydantic_generic_metadata__", {}) for base in call.__mro__)
    kind = next(each["args"][0] for each in generics if each.get("args"))
    return TypeAdapter(kind, config=None if hasattr(kind, "model_config") else Model.model_config)


class Done(Model):
    """The reply to a client's call that has nothing to report."""


def _environment(value: Any) -> dict[str, str]:
    # Pydantic's own `str` refuses the surrogates that stand for bytes which are not UTF-8.
    if not isinstance(value, dict) or not all(
        isinstance(text, str) and "\0" not in name + text for name, text in value.items()
    ):
        raise ValueError("should map names to text")
    return {name: text for name, text in value.items() if name and "=" not in name}


Environment = Annotated[dict[str, str], PlainValidator(_environment)]


class Typed(Model):
    """Parameters that hold text from a user."""

    @model_validator(mode="before")
    @classmethod
    def _all_text_is_utf8(cls, fields: Any) -> Any:
        """Names and paths are stored as JSON, which cannot hold other bytes."""
        for name, value in fields.items() if isinstance(fields, dict) else ():
            if name != "environment" and _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
                raise ValueError(f"{name} holds bytes that are not UTF-8; rename or retype it")
        return fields


class InProject(Typed):
    # The absolute path of the caller's folder. Other paths may be relative to it.
    project: str = Field(pattern="^/[^\0]*$")
    environment: Environment
