"""The Jinja2 templates of what agents are told. They get only data that JSON can hold."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import count, size

if TYPE_CHECKING:
    from jinja2 import Environment

# Read at once, so that an upgrade gives no running process the templates of another release.
_SOURCES = {path.name: path.read_text("utf-8") for path in Path(__file__).parent.glob("*.j2")}
# These go with the code that reads replies, so a user's folder cannot replace them.
REPLACEABLE = {k: v for k, v in _SOURCES.items() if k not in ("prompt.j2", "repair.j2")}


def render(template: str, /, **context: object) -> str:
    """Return the text without the line end that closes the template."""
    return _own_environment().get_template(f"{template}.j2").render(context).removesuffix("\n")


@cache
def _own_environment() -> "Environment":
    return environment_with({})


def environment_with(replacements: Mapping[str, str]) -> "Environment":
    # Imported here, so that a process starts without it.
    from jinja2 import FunctionLoader, StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    sources = {**_SOURCES, **replacements}
    environment = ImmutableSandboxedEnvironment(
        # Unlike a DictLoader, this gives tracebacks the template's name.
        loader=FunctionLoader(
            lambda name: (sources[name], name, None) if name in sources else None
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters.update(
        duration=format_duration, size=size, counted=count, code_block=code_block
    )
    return environment


def code_block(code: str, file_name: str) -> str:
    """Return a Markdown code block, with a fence that is longer than any in the code."""
    fence = max(["``", *re.findall("`{3,}", code)], key=len) + "`"
    language = "python" if file_name.endswith(".py") else PurePath(file_name).suffix[1:]
    return f"{fence}{language}\n{code}\n{fence}"
