"""Detecting changes to files that a run uses in place, because its snapshot only links to them."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.base import Model
from hillclimbd.runner.workspace.change_notifier import ChangeNotifier
from hillclimbd.runner.workspace.run_folder import Workspace

# Reading more would hold up a submit, so a larger entry is known by its sizes and times alone.
_MAX_HASHED_BYTES = 1 << 31
# Routine checks are skipped so that they take at most this share of the time.
_CHECKING_SHARE = 0.1
# Where the kernel tells of changes, they only look for what it misses, such as a write by mmap.
_NOTIFIED_SHARE = 0.01
# Fewer files are quick to look through, and a user may have only so many notifiers.
_NOTIFIED_FROM = 100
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
    """Unless `thorough`, a large folder on a network's file system is scanned only now and then."""
    if uses_files_in_place(run_folder):
        run_id = os.path.basename(run_folder)
        (_watches.get(run_id) or _watches.setdefault(run_id, _Watch(run_folder))).check(thorough)


def forget(run_id: str) -> None:
    _watches.pop(run_id, None)


class _Watch:
    def __init__(self, run_folder: str) -> None:
        self._manifest = _Manifest.model_validate_json(Workspace.at(run_folder).linked.read_bytes())
        self._listings = {each.path: each.listing for each in self._manifest.linked}
        self._due_at = 0.0
        self._tops: list[int] = []
        self._notifier: ChangeNotifier | None = ChangeNotifier()
        self._lock = threading.Lock()

    def check(self, thorough: bool) -> None:
        with self._lock:
            if time.monotonic() < self._due_at and not self._may_have_changed(thorough):
                return
            began, self._due_at = time.monotonic(), 0.0
            self._tops = self._identities()
            files = sum(map(self._check, self._manifest.linked))
            if files < _NOTIFIED_FROM or not (self._notifier and self._notifier.works):
                self._notifier = None
            share = _NOTIFIED_SHARE if self._notifier else _CHECKING_SHARE
            self._due_at = began + (time.monotonic() - began) / share

    def _may_have_changed(self, thorough: bool) -> bool:
        if not self._notifier:
            return thorough
        return self._notifier.saw_a_change() or self._identities() != self._tops

    def _identities(self) -> list[int]:
        """No notifier hears that a folder above an entry has been renamed or replaced."""
        paths = (each.path for each in self._manifest.linked)
        return [os.stat(path).st_ino for path in paths if os.path.exists(path)]

    def _check(self, entry: PathState) -> int:
        """Return the number of its files."""
        files = _files(entry.path, self._manifest.excluded, self._notifier)
        if (listing := _listing(files)) == self._listings[entry.path]:
            return len(files)
        if entry.contents and _contents(files) == entry.contents:
            self._listings[entry.path] = listing
            return len(files)
        raise FailedPrecondition(
            f"{entry.path} has changed since the run was submitted. The run uses it in place, so"
            " new scores would not compare with the earlier ones. Submit a new run with"
            " --seed-from this one's best/, or put it back as it was"
            f"{'' if entry.contents else ', with its modification times'}."
        )


# By run id.
_watches: dict[str, _Watch] = {}


def _files(top: str, excluded: Collection[str], notifier: ChangeNotifier | None = None) -> _Files:
    """The notifier watches each place from before it is looked at, so no change falls between."""
    watch = notifier.watch if notifier else lambda _path: None
    watch(top)
    paths, seen = [top], {os.path.realpath(top)}
    for folder, inner, names in os.walk(top, followlinks=True):
        real = {name: os.path.realpath(f"{folder}/{name}") for name in set(inner) - _SKIPPED}
        inner[:] = sorted(
            n for n, path in real.items() if path not in seen and path not in excluded
        )
        seen.update(real.values())
        for name in inner:
            watch(real[name])
        paths += (f"{folder}/{name}" for name in sorted(names))
    found = []
    for path in paths:
        with suppress(OSError):
            if stat.S_ISLNK((status := os.lstat(path)).st_mode):
                watch(path)
                status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                found.append((path.removeprefix(top), path, status))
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
