"""The files that a `problem.yaml` names."""

import os
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.problems.reading import read_text


@dataclass(frozen=True)
class NamedFiles:
    """Checks the files that `source` names in a problem's folder."""

    source: Path
    folder: Path

    def anywhere(self, key: str, name: str, exists: Callable[[str], bool] = os.path.isfile) -> str:
        """For a file that is read once, at submit, and so may lie outside the folder."""
        relative = os.path.relpath(self.folder / name, self.folder)
        if not exists(os.path.join(self.folder, relative)):
            raise InvalidArgument(f"{self.source}: {key} names {name}, which is not there. Add it.")
        return relative

    def inside(self, key: str, name: str, exists: Callable[[str], bool] = os.path.isfile) -> str:
        """For a file that steps read from the snapshot."""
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
                raise InvalidArgument(f"{self.source}: {key} names {path}, which {fault}. Fix it.")
        return list(map(str, paths))

    def command(self, key: str, stated: str | list[str], solution: Container[str]) -> list[str]:
        """Rewrite the arguments that name the problem's files to point into the snapshot."""

        def placed(word: str) -> str:
            ours = word not in solution and not os.path.isabs(word)
            is_file = ours and os.path.isfile(self.folder / word)
            return f"{{problem}}/{self.inside(key, word)}" if is_file else word

        words = [self.inside(key, stated)] if isinstance(stated, str) else stated
        return [*["{python}"] * words[0].endswith(".py"), *map(placed, words)]
