"""Detecting changes to files that a run uses in place, because its snapshot only links to them."""

import hashlib
import os
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.base import Model
from hillclimbd.runner.workspace.run_folder import Workspace

# Reading more would hold up a submit, so a larger entry is known by its sizes and times alone.
_MAX_HASHED_BYTES = 1 << 31
# Routine checks are skipped so that they take at most this share of the time.
_CHECKING_SHARE = 0.1
_WATCHED_RUNS = 256
_SKIPPED = frozenset({".git", ".venv", "__pycache__"})

# Each file's name within its entry, its path and its status.
_Files = list[tuple[str, str, os.stat_result]]


class PathState(Model):
    """The fingerprint of a file, or of a folder and everything below it."""

    path: str
    # Digests of its names, sizes and times; and of its contents, unless they are too large.
    listing: str
    contents: str | None

    @property
    def digest(self) -> str:
        return self.contents or self.listing


class _Manifest(Model):
    linked: list[PathState]
    excluded: list[str]


def state_of(path: str, excluded: Collection[str]) -> PathState:
    files = _files(path, excluded)
    small = sum(status.st_size for _, _, status in files) <= _MAX_HASHED_BYTES
    contents = _contents(files) if small else None
    return PathState(path=path, listing=_listing(files), contents=contents)


def watch(workspace: Workspace, paths: list[str], excluded: list[str]) -> list[PathState]:
    """Record the paths' present state in the run's folder, and return it."""
    states = [state_of(path, excluded) for path in paths]
    if states:
        workspace.linked.write_text(_Manifest(linked=states, excluded=excluded).model_dump_json())
    return states


def uses_files_in_place(run_folder: str) -> bool:
    return os.path.exists(Workspace.at(run_folder).linked)


def require_unchanged(run_folder: str, thorough: bool) -> None:
    """Unless `thorough`, a large folder is scanned only now and then."""
    if uses_files_in_place(run_folder):
        _watch_of(run_folder).check(thorough)


class _Watch:
    def __init__(self, run_folder: str) -> None:
        self._manifest = _Manifest.model_validate_json(Workspace.at(run_folder).linked.read_bytes())
        self._listings = {each.path: each.listing for each in self._manifest.linked}
        self._due_at = 0.0
        self._lock = threading.Lock()

    def check(self, thorough: bool) -> None:
        with self._lock:
            if thorough or time.monotonic() >= self._due_at:
                began, self._due_at = time.monotonic(), 0.0
                for entry in self._manifest.linked:
                    self._check(entry)
                self._due_at = began + (time.monotonic() - began) / _CHECKING_SHARE

    def _check(self, entry: PathState) -> None:
        files = _files(entry.path, self._manifest.excluded)
        if (listing := _listing(files)) == self._listings[entry.path]:
            return
        if entry.contents and _contents(files) == entry.contents:
            self._listings[entry.path] = listing
            return
        raise FailedPrecondition(
            f"{entry.path} has changed since the run was submitted. The run uses it in place, so"
            " new scores would not compare with the earlier ones. Submit a new run with"
            " --seed-from this one's best/, or put it back as it was"
            f"{'' if entry.contents else ', with its modification times'}."
        )


_watch_of = lru_cache(_WATCHED_RUNS)(_Watch)


def _files(top: str, excluded: Collection[str]) -> _Files:
    paths, seen = [top], {os.path.realpath(top)}
    for folder, inner, names in os.walk(top, followlinks=True):
        real = {name: os.path.realpath(f"{folder}/{name}") for name in set(inner) - _SKIPPED}
        inner[:] = sorted(
            n for n, path in real.items() if path not in seen and path not in excluded
        )
        seen.update(real.values())
        paths += (f"{folder}/{name}" for name in sorted(names))
    found = []
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            found.append((path.removeprefix(top), path, os.stat(path)))
    return found


def _listing(files: _Files) -> str:
    return digest(f"{name} {status.st_size} {status.st_mtime_ns}" for name, _, status in files)


def _contents(files: _Files) -> str:
    def of(path: str) -> str:
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
        return "unreadable"

    return digest(f"{name} {of(path)}" for name, path, _ in files)


def digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()
