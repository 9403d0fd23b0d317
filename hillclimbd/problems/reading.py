"""Reading the files that a person wrote."""

import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hillclimb_client.errors import InvalidArgument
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
    """Return how many of the folders above a problem its scripts may expect to find there."""
    if not _REACHES_UP.search(scripts_in(folder, "*.py", "*.sh")):
        return 0
    return min(_MAX_LEVELS_ABOVE, len(folder.parents) - 1)


@dataclass(frozen=True)
class Files:
    """Checks the files that `source` names in a problem's folder."""

    source: Path
    folder: Path

    def anywhere(self, key: str, name: str, exists: Callable[[str], bool] = os.path.isfile) -> str:
        """For what is read once, at submit."""
        relative = os.path.relpath(self.folder / name, self.folder)
        if not exists(os.path.join(self.folder, relative)):
            raise InvalidArgument(f"{self.source}: {key} names {name}, which is not there. Add it.")
        return relative

    def inside(self, key: str, name: str, exists: Callable[[str], bool] = os.path.isfile) -> str:
        """For what steps use from the snapshot."""
        relative = self.anywhere(key, name, exists)
        if Path(relative).parts[:1] == ("..",):
            raise InvalidArgument(
                f"{self.source}: {key} names {name}, outside the problem's folder. Link to it from"
                " there."
            )
        return relative

    def stated_or_present(self, key: str, stated: str | None, usual: str) -> str | None:
        if stated:
            return self.inside(key, stated)
        return usual if (self.folder / usual).is_file() else None

    def text(self, key: str, name: str) -> str:
        return read_text(self.folder / self.anywhere(key, name))

    def hidden(self, key: str, names: list[str]) -> list[str]:
        paths = [(self.folder / name).resolve() for name in names]
        for path in paths:
            if not path.exists() or self.folder.is_relative_to(path):
                fault = "holds the whole problem" if path.exists() else "is not there"
                raise InvalidArgument(f"{self.source}: {key} names {path}, which {fault}. Mend it.")
        return list(map(str, paths))

    def command(self, key: str, stated: str | list[str], solution: list[str]) -> list[str]:
        """Words that name the problem's files are made to name those of its snapshot."""

        def placed(word: str) -> str:
            ours = word not in solution and not os.path.isabs(word)
            is_file = ours and os.path.isfile(self.folder / word)
            return f"{{problem}}/{self.inside(key, word)}" if is_file else word

        words = [self.inside(key, stated)] if isinstance(stated, str) else stated
        return [*["{python}"] * words[0].endswith(".py"), *map(placed, words)]
