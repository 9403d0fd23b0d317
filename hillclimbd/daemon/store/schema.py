"""The journal's format version, and bringing older files up to it.

Version N is what the first N files of `migrations/` make. A released file is never edited.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

MIGRATIONS = [path.read_text() for path in sorted(Path(__file__).parent.glob("migrations/*.sql"))]


def version_of(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    return version


def migrate(database: sqlite3.Connection, migrations: Sequence[str]) -> None:
    """Apply the missing migrations, all or none."""
    missing = "\n".join(migrations[version_of(database) :])
    try:
        database.executescript(f"BEGIN; {missing}\nPRAGMA user_version = {len(migrations)}; COMMIT")
    finally:
        database.rollback()


def back_up(database: sqlite3.Connection, path: Path) -> None:
    backup = path.with_name(f"{path.name}.v{version_of(database)}.backup")
    with closing(sqlite3.connect(backup)) as copy:
        database.backup(copy)
