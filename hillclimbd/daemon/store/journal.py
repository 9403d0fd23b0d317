"""One run's journal: a SQLite file of its own, so that damage to it harms no other run."""

import sqlite3
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from hillclimb_client.protocol.errors import FailedPrecondition, Unavailable
from hillclimbd.model.events import EVENT, Event, OfCandidate, OfSearch
from hillclimbd.model.run import RunSpec
from hillclimbd.model.status import RunStatus

_PAGE = 500
_TEMPORARY = ("FULL", "IOERR", "BUSY", "READONLY", "CANTOPEN", "NOMEM")


class Line(NamedTuple):
    """An event's stored JSON, for callers that forward it unparsed."""

    seq: int
    search: str | None
    body: str


def checksum(*fields: object) -> int:
    """SQLite has none of its own. Journals hold these, so the formula cannot change."""
    return zlib.crc32(" ".join(map(str, fields)).encode())


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    try:
        return _connect(f"{path.as_uri()}?mode={mode}")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            raise
    # A full disk has no room for the log's index. This keeps it in memory, so `rm` can make room.
    return _connect(f"{path.as_uri()}?mode={mode}&vfs=unix-excl")


def _connect(uri: str) -> sqlite3.Connection:
    database = sqlite3.connect(uri, uri=True)
    try:
        # An agent call costs money, so its record must survive a power cut.
        database.execute("PRAGMA synchronous = FULL")
    except sqlite3.Error:
        database.close()
        raise
    database.create_function("checksum", -1, checksum, deterministic=True)
    return database


def damage(path: Path, cause: object) -> FailedPrecondition:
    return FailedPrecondition(
        f"The journal {path} is damaged ({cause}) and is left as it is. Restore it from a backup"
        " and restart the daemon; the run's folder still holds its code and results.",
        reason_code="journal_damaged",
    )


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        with journal_errors(self.path):
            self._database = connect(path)

    def close(self) -> None:
        self._database.close()

    def check(self) -> None:
        """Raise if anything in the file is damaged. This parses no event."""
        with journal_errors(self.path):
            verdict = self._database.execute("PRAGMA integrity_check(1)").fetchone()[0]
        if verdict != "ok":
            raise damage(self.path, verdict.splitlines()[-1])
        deque(self._rows("ORDER BY seq"), maxlen=0)

    def header(self) -> tuple[RunSpec, RunStatus | None]:
        with journal_errors(self.path):
            query = "SELECT spec, spec_checksum, status, status_checksum FROM run"
            if (row := self._database.execute(query).fetchone()) is None:
                raise damage(self.path, "it describes no run")
            spec, of_spec, status, of_status = row
            if checksum(spec) != of_spec or (status and checksum(status) != of_status):
                raise damage(self.path, "the run's record does not match its checksum")
            stored = RunStatus.model_validate_json(status) if status else None
            return RunSpec.model_validate_json(spec), stored

    def append(self, events: Sequence[Event], after: int, elapsed_s: float) -> list[Event]:
        """Commit events, all or none, and return them as they were stored."""
        stamp = {"time": time.time(), "elapsed_s": elapsed_s}
        stamped = [e.model_copy(update={"seq": n} | stamp) for n, e in enumerate(events, after + 1)]
        rows = [
            (
                event.seq,
                event.search if isinstance(event, OfSearch) else None,
                event.candidate if isinstance(event, OfCandidate) else None,
                event.model_dump_json(),
            )
            for event in stamped
        ]
        with journal_errors(self.path), self._database:
            checked = ((*row, checksum(*row)) for row in rows)
            self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", checked)
            self._database.execute("UPDATE run SET status = NULL WHERE status IS NOT NULL")
        return stamped

    def keep_status(self, status: RunStatus) -> None:
        """Store the status of a run that is not active. The next event clears it."""
        update, text = "UPDATE run SET status = ?, status_checksum = ?", status.model_dump_json()
        with journal_errors(self.path), self._database:
            self._database.execute(update, [text, checksum(text)])

    def lines(self, after: int) -> list[Line]:
        """Return the next page of events."""
        return list(self._rows("WHERE seq > ? ORDER BY seq LIMIT ?", after, _PAGE))

    def replay(self) -> Iterator[Event]:
        with journal_errors(self.path):
            for expected, (seq, _, body) in enumerate(self._rows("ORDER BY seq"), 1):
                if seq != expected:
                    raise damage(self.path, f"event {expected} is missing")
                yield EVENT.validate_json(body)

    def events_of(self, search: str | None, candidate: str | None) -> list[Event]:
        """With neither, return the events of the run as a whole."""
        rows = self._rows("WHERE search IS ? AND candidate IS ? ORDER BY seq", search, candidate)
        with journal_errors(self.path):
            return [EVENT.validate_json(row.body) for row in rows]

    def _rows(self, clauses: str, *values: object) -> Iterator[Line]:
        query = f"SELECT seq, search, candidate, body, checksum FROM events {clauses}"
        with journal_errors(self.path):
            for seq, search, candidate, body, stored in self._database.execute(query, values):
                if checksum(seq, search, candidate, body) != stored:
                    raise damage(self.path, f"event {seq} does not match its checksum")
                yield Line(seq, search, body)


@contextmanager
def journal_errors(path: Path) -> Iterator[None]:
    """Report a temporary fault of the disk as `Unavailable`, and any other as damage."""
    try:
        yield
    except ValidationError:
        raise damage(path, "a record is unreadable") from None
    except UnicodeDecodeError:  # SQLite's own error quotes the damaged bytes.
        raise damage(path, "its schema is unreadable") from None
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").startswith(_TEMPORARY):
            raise Unavailable(
                f"Cannot use the journal {path}: {error}. Check that disk and its space."
            ) from None
        raise damage(path, error) from None
