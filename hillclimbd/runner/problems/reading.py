"""Reading a user's text and YAML files, with a limit on their size."""

import itertools
import os
import re
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.documents import decode, parse_mapping

_MAX_TEXT_BYTES = 1 << 20
_MAX_SCRIPTS = 300
_MAX_LEVELS_ABOVE = 3
_REACHES_UP = re.compile(
    r"""parent\.parent|parents\[[1-9]|dirname\(\s*(os\.path\.)?dirname|os\.pardir"""
    r"""|["'/]\.\.["'/]|\s\.\./"""
)


def read_small(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InvalidArgument(f"{path} is not a regular file. Replace it with one.")
        with path.open("rb") as file:
            raw = file.read(_MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > _MAX_TEXT_BYTES:
        raise InvalidArgument(f"{path} is over the limit of {_MAX_TEXT_BYTES} bytes. Shorten it.")
    return raw


def read_text(path: Path) -> str:
    return decode(read_small(path))


def read_mapping(path: Path) -> dict[str, Any]:
    return parse_mapping(read_small(path), str(path))


def scripts_in(folder: Path, *patterns: str) -> str:
    """Return the text of a problem's scripts, to look for what they use."""
    found = (path for pattern in patterns for path in folder.glob(pattern) if os.path.isfile(path))
    small = (path for path in found if path.stat().st_size <= _MAX_TEXT_BYTES)
    return "\n".join(map(read_text, itertools.islice(small, _MAX_SCRIPTS)))


def levels_above(folder: Path) -> int:
    """Return how many parent folders a problem's scripts may read from."""
    if not _REACHES_UP.search(scripts_in(folder, "*.py", "*.sh")):
        return 0
    return min(_MAX_LEVELS_ABOVE, len(folder.parents) - 1)
