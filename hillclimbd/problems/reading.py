"""Reading the files that a person wrote."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.documents import decode, parse_mapping

_MAX_TEXT_BYTES = 1 << 20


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


@dataclass(frozen=True)
class Files:
    """Checks the files that `source` names in a problem's folder."""

    source: Path
    folder: Path

    def inside(self, key: str, name: str, exists: Callable[[str], bool] = os.path.isfile) -> str:
        relative = os.path.relpath(self.folder / name, self.folder)
        if not exists(os.path.join(self.folder, relative)):
            raise InvalidArgument(f"{self.source}: {key} names {name}, which is not there. Add it.")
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
        return read_text(self.folder / self.inside(key, name))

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
