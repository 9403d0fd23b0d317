"""Finding the copies of a hidden file that version control keeps, to hide them too."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hillclimbd.system import kernel_files

HISTORY_FOLDERS = (".git", ".hg", ".svn", ".jj", ".dvc")


def copies_of(paths: Iterable[str]) -> set[str]:
    """Whether a file is tracked now does not matter: any old commit may hold it."""
    below: dict[Path, list[Path]] = {}
    for path in map(Path, paths):
        for top in path.parents:
            below.setdefault(top, []).append(path.relative_to(top))
    copies = set[Path]()
    for top, relatives in below.items():
        copies.update(filter(os.path.lexists, (top / name for name in HISTORY_FOLDERS)))
        for repository in _repositories(top) if top / ".git" in copies else ():
            copies.add(repository)
            copies.update(other / each for other in _work_trees(repository) for each in relatives)
    return set(map(str, copies))


def _repositories(top: Path) -> Iterator[Path]:
    """Yield a work tree's Git folder, and those on this machine that it was cloned from."""
    own = next(_paths_in(top / ".git", "gitdir: ", top), top / ".git")
    yield (common := next(_paths_in(own / "commondir", "", own), own))
    objects = common / "objects"
    yield from (each.parent for each in _paths_in(objects / "info/alternates", "", objects))
    for remote in _paths_in(common / "config", r"\s*url = (?:file://)?", top):
        yield from (each for each in (remote / ".git", remote) if os.path.isfile(each / "HEAD"))


def _work_trees(repository: Path) -> Iterator[Path]:
    if repository.name == ".git":
        yield repository.parent
    for file in repository.glob("worktrees/*/gitdir"):
        yield from (each.parent for each in _paths_in(file, "", file.parent))


def _paths_in(file: Path, prefix: str, base: Path) -> Iterator[Path]:
    """Yield the paths that follow a pattern at the start of a line."""
    text = os.fsdecode(kernel_files.read(str(file)))
    for path in re.findall(rf"^{prefix}([^#\0\n][^\0\n]*)", text, re.M):
        yield Path(os.path.realpath(base / path))
