"""The folder of all journals: `<uid>/<run id>.db`."""

import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.protocol.errors import FailedPrecondition, Unavailable
from hillclimbd.daemon.store import schema
from hillclimbd.daemon.store.journal import Journal, connect, damage, journal_errors
from hillclimbd.model.run import RunSpec

_MARK = ".entering"


class Entry(NamedTuple):
    uid: int
    run_id: str
    path: Path


class JournalFolder:
    def __init__(self, folder: Path, migrations: Sequence[str] = schema.MIGRATIONS) -> None:
        self._folder = folder
        self._migrations = migrations

    def entries(self) -> list[Entry]:
        """List the journals. If any is from a later release, refuse before one is changed."""
        entries = self._find(".db")
        for _, _, path in entries:
            # Damage is reported for its own run, when that is opened.
            with suppress(sqlite3.Error, UnicodeDecodeError), closing(connect(path, "ro")) as db:
                self._readable_version(db, path)
        return entries

    def open(self, path: Path) -> Journal:
        """Open a journal, after backing it up and migrating it if it is of an older format."""
        with journal_errors(path), closing(connect(path)) as database:
            version = self._readable_version(database, path)
            if version == 0:
                raise damage(path, "it has no format version")
            if version < len(self._migrations):
                schema.back_up(database, path)
                schema.migrate(database, self._migrations)
        return Journal(path)

    def path_of(self, spec: RunSpec) -> Path:
        return self._path(spec.owner.uid, spec.context.run_id, ".db")

    def create(self, spec: RunSpec) -> Journal:
        """Create a journal atomically."""
        path = self.path_of(spec)
        draft = path.with_suffix(".new")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            with journal_errors(path), closing(connect(draft, "rwc")) as database:
                schema.migrate(database, self._migrations)
                with database:
                    insert = "INSERT INTO run (spec, spec_checksum) VALUES (:spec, checksum(:spec))"
                    database.execute(insert, {"spec": spec.model_dump_json()})
                database.execute("PRAGMA journal_mode = WAL")
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        _sync(path.parent)
        return Journal(path)

    def mark(self, uid: int, run_id: str) -> None:
        """Leave a file that tells a later daemon that a run is being submitted or resumed."""
        path = self._path(uid, run_id, _MARK)
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # It has some content, so that a full disk shows before anything else is made.
            path.write_text(run_id, encoding="utf-8")
            _sync(path.parent)
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            raise Unavailable(
                f"Cannot write in {path.parent}: {error.strerror}. Check that disk and its space."
            ) from None

    def marks(self) -> list[Entry]:
        return self._find(_MARK)

    def unmark(self, uid: int, run_id: str) -> None:
        """Remove the mark, and a journal that a crash left half made."""
        for suffix in ".new", ".new-journal", ".new-wal", ".new-shm", _MARK:
            self._path(uid, run_id, suffix).unlink(missing_ok=True)

    def remove(self, path: Path) -> None:
        """Remove a journal, with its write-ahead log and its backups."""
        path.unlink(missing_ok=True)
        for beside in path.parent.iterdir():
            if re.fullmatch(rf"{re.escape(path.name)}(-wal|-shm|\.v\d+\.backup)", beside.name):
                beside.unlink(missing_ok=True)

    def _readable_version(self, database: sqlite3.Connection, path: Path) -> int:
        if (version := schema.version_of(database)) > len(self._migrations):
            raise FailedPrecondition(
                f"{path} has format version {version}, and this release reads up to"
                f" {len(self._migrations)}. Nothing was changed. Upgrade hillclimbd, or use another"
                " state folder."
            )
        return version

    def _path(self, uid: int, run_id: str, suffix: str) -> Path:
        return self._folder / str(uid) / f"{run_id}{suffix}"

    def _find(self, suffix: str) -> list[Entry]:
        paths = (path for path in self._folder.glob(f"*/*{suffix}") if path.parent.name.isdigit())
        return [Entry(int(path.parent.name), path.stem, path) for path in sorted(paths)]


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
