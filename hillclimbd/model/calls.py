"""A typed request, for both of the daemon's links."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import PlainValidator

from hillclimbd.model.base import Model

Reply = TypeVar("Reply", bound=Model)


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
