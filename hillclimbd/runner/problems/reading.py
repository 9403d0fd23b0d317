"""Reading a user's text and YAML files, with a limit on their size."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.documents import parse_mapping
from hillclimbd.model.text_encoding import decode

_MAX_TEXT_BYTES = 1 << 20
_MAX_SCRIPTS = 300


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


def each_script(folder: Path, *patterns: str) -> list[str]:
    """Return the texts of a problem's scripts, to look for what they use."""
    found = (path for pattern in patterns for path in folder.glob(pattern))
    return list(map(read_text, small_files(found)))


def scripts_in(folder: Path, *patterns: str) -> str:
    return "\n".join(each_script(folder, *patterns))


def small_files(paths: Iterable[Path]) -> list[Path]:
    """Return those that are cheap to look through."""
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    small = (path for path in readable if path.stat().st_size <= _MAX_TEXT_BYTES)
    return list(itertools.islice(small, _MAX_SCRIPTS))
