"""The base of every shared type, and field types for settings, such as sizes and durations."""

import math
import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from hillclimb_client.protocol.durations import parse_duration
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.documents import parse_yaml

_SIZE_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


class Model(BaseModel):
    # Inputs stay out of error texts because a submit carries the user's environment.
    # Each process uses only some of the models, and building them all would slow its start.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )


def parse_cpu_list(text: str) -> list[int]:
    """Read the kernel's notation, such as `0-3,8`."""
    cpus: set[int] = set()
    for part in filter(None, text.replace(" ", "").strip().split(",")):
        match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{text!r} is not a list of CPUs; write it like 0-3,8")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else _not_boolean(value)


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 512K, 64M or 2G")
    return math.ceil(float(match[1]) * _SIZE_UNITS[match[2]])


def _bytes(value: object) -> object:
    return parse_size(value) if isinstance(value, str) else _not_boolean(value)


def _cpus(value: object) -> object:
    return parse_cpu_list(str(value)) if isinstance(value, str | int) else value


def inline_yaml(value: object) -> object:
    """Let `--set` give a list or a block, as `[a, b]` or `{a: 1}`."""
    if not (isinstance(value, str) and value.startswith(("[", "{"))):
        return value
    try:
        return parse_yaml(value.encode(), "its value")
    except InvalidArgument as error:
        raise ValueError(str(error).rstrip(".")) from None


def _names(value: object) -> object:
    value = inline_yaml(value)
    return [value] if isinstance(value, str | int) else value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
PositiveCount = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=1e9)]
PositiveDuration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]
Size = Annotated[int, BeforeValidator(_bytes), Field(ge=1024)]
CpuList = Annotated[list[Count], BeforeValidator(_cpus), Field(min_length=1)]
# Text, also where YAML has read it as a number.
Word = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[list[Word], BeforeValidator(_names)]
