"""A step's file rules, resolved into a table of real paths and the access below each."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Literal

from hillclimbd.runner.sandbox.messages import Rules

# The last two are the step's own, and go when it ends. An `overlay` shows what the real folder
# holds; a `tmpfs` starts empty, and what the real folder holds is mounted into it.
Access = Literal["hidden", "readable", "writable", "overlay", "tmpfs"]


class PathAccess(dict[str, Access]):
    """Real paths, parents first. Each holds for all below it, up to the next."""

    def of(self, path: str) -> Access:
        return self.get(nearest(path, self) or "", "readable")

    def having(self, *kinds: Access) -> list[str]:
        return [path for path, access in self.items() if access in kinds]


def resolve(rules: Rules, overlays: Iterable[str] = (), tmpfs: Iterable[str] = ()) -> PathAccess:
    """What the rules open is open with all below it, hidden or not."""
    opened = existing(rules["readable"])
    protected = existing(rules["protected"]) | {each for top in tmpfs for each in _entries(top)}
    # Where several name one path, the first counts.
    wishes: list[tuple[Iterable[str], Access]] = [
        (existing(rules["writable"]), "writable"),
        ((each for each in existing(rules["hidden"]) if not nearest(each, opened)), "hidden"),
        (tmpfs, "tmpfs"),
        (overlays, "overlay"),
        (opened | protected, "readable"),
    ]
    chosen = {path: access for paths, access in reversed(wishes) for path in paths}
    areas = PathAccess()
    for path in sorted(chosen, key=len):
        outer, access = areas.of(path), chosen[path]
        if outer == "writable" or outer == access != "tmpfs":
            continue
        if outer == "hidden" and access != "writable" and path not in opened:
            continue
        if outer == "overlay" and access in ("readable", "tmpfs") and path not in protected:
            continue
        areas[path] = access
    return areas


def nearest(path: str, among: Collection[str]) -> str | None:
    """Return the path itself, or else the closest folder above it, that is among those."""
    while path:
        if path in among:
            return path
        path = path.rpartition("/")[0]
    return "/" if "/" in among else None


def existing(paths: Iterable[str]) -> set[str]:
    return {real(path) for path in set(paths) if os.access(path, os.F_OK)}


def real(path: str) -> str:
    """The kernel resolves a path in a tenth of the time that `realpath` takes."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return os.path.realpath(path)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _entries(folder: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (entry.path for entry in entries if not entry.is_symlink())
