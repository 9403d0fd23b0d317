"""The folder of all journals: `<uid>/<run id>.db`."""

import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.errors import FailedPrecondition
from hillclimbd.model.run import RunSpec
from hillclimbd.store import schema
from hillclimbd.store.journal import Journal, connect, damage, explain


class Entry(NamedTuple):
    uid: int
    run_id: str
    path: Path


class Archive:
    def __init__(self, folder: Path, migrations: Sequence[str] = schema.MIGRATIONS) -> None:
        self._folder = folder
        self._migrations = migrations

    def entries(self) -> list[Entry]:
        """List the journals. If any is from a later release, refuse before one is changed."""
        paths = sorted(path for path in self._folder.glob("*/*.db") if path.parent.name.isdigit())
        for path in paths:
            # Damage is reported for its own run, when that is opened.
            with suppress(sqlite3.Error), closing(connect(path, "ro")) as database:
                if (version := schema.version_of(database)) > len(self._migrations):
                    raise FailedPrecondition(
                        f"{path} has format version {version}, and this release reads up to"
                        f" {len(self._migrations)}. Nothing was changed. Upgrade hillclimbd, or"
                        " use another state folder."
                    )
        return [Entry(int(path.parent.name), path.stem, path) for path in paths]

    def open(self, path: Path) -> Journal:
        """Open a journal, after backing it up and migrating it if it is of an older format."""
        try:
            with closing(connect(path)) as database:
                version = schema.version_of(database)
                if version == 0:
                    raise damage(path, "it has no format version")
                if version < len(self._migrations):
                    schema.back_up(database, path)
                    schema.migrate(database, self._migrations)
        except sqlite3.DatabaseError as error:
            raise explain(path, error) from None
        return Journal(path)

    def create(self, spec: RunSpec) -> Journal:
        """A journal appears whole or not at all."""
        path = self._folder / str(spec.owner.uid) / f"{spec.site.run_id}.db"
        draft = path.with_suffix(".new")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            with closing(connect(draft, "rwc")) as database:
                schema.migrate(database, self._migrations)
                with database:
                    database.execute("INSERT INTO run (spec) VALUES (?)", [spec.model_dump_json()])
                database.execute("PRAGMA journal_mode = WAL")
        except sqlite3.DatabaseError as error:
            draft.unlink(missing_ok=True)
            raise explain(path, error) from None
        draft.rename(path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
        return Journal(path)

    def remove(self, path: Path) -> None:
        """Remove a journal, with its write-ahead log and its backups."""
        path.unlink(missing_ok=True)
        for beside in path.parent.iterdir():
            if re.fullmatch(rf"{re.escape(path.name)}(-wal|-shm|\.v\d+\.backup)", beside.name):
                beside.unlink(missing_ok=True)
