"""The base types of JSON-RPC requests, from a client to the daemon and from it to a runner."""

import json
import re
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import Field, PlainValidator, model_validator

from hillclimbd.model.base import Model

Reply = TypeVar("Reply", bound=Model)

_SURROGATE = re.compile("[\ud800-\udfff]")


class Call(Model, Generic[Reply]):
    """Subclasses name a JSON-RPC method. Their fields are its parameters."""

    method: ClassVar[str]

    @classmethod
    def parse_reply(cls, result: object) -> Reply:
        kinds: tuple[type[Reply], ...] = next(
            arguments
            for base in cls.__mro__
            if (arguments := getattr(base, "__pydantic_generic_metadata__", {}).get("args"))
        )
        return kinds[0].model_validate(result)


class Done(Model):
    """The reply to a call that has nothing to report."""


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
