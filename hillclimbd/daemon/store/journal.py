"""One run's journal: a SQLite file of its own, so that damage to it harms no other run."""

import sqlite3
import time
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
        with journal_errors(self.path):
            verdict = self._database.execute("PRAGMA quick_check(1)").fetchone()[0]
        if verdict != "ok":
            raise damage(self.path, verdict.splitlines()[-1])

    def header(self) -> tuple[RunSpec, RunStatus | None]:
        with journal_errors(self.path):
            row = self._database.execute("SELECT spec, status FROM run").fetchone()
            if row is None:
                raise damage(self.path, "it describes no run")
            status = RunStatus.model_validate_json(row[1]) if row[1] else None
            return RunSpec.model_validate_json(row[0]), status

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
            self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
            self._database.execute("UPDATE run SET status = NULL WHERE status IS NOT NULL")
        return stamped

    def keep_status(self, status: RunStatus) -> None:
        """Store the status of a run that is not active. The next event clears it."""
        with journal_errors(self.path), self._database:
            self._database.execute("UPDATE run SET status = ?", [status.model_dump_json()])

    def lines(self, after: int) -> list[Line]:
        """Return the next page of events."""
        query = "SELECT seq, search, body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
        with journal_errors(self.path):
            return [Line(*row) for row in self._database.execute(query, [after, _PAGE])]

    def replay(self) -> Iterator[Event]:
        with journal_errors(self.path):
            rows = self._database.execute("SELECT seq, body FROM events ORDER BY seq")
            for expected, (seq, body) in enumerate(rows, 1):
                if seq != expected:
                    raise damage(self.path, f"event {expected} is missing")
                yield EVENT.validate_json(body)

    def events_of(self, search: str | None, candidate: str | None) -> list[Event]:
        """With neither, return the events of the run as a whole."""
        query = "SELECT body FROM events WHERE search IS ? AND candidate IS ? ORDER BY seq"
        with journal_errors(self.path):
            rows = self._database.execute(query, [search, candidate])
            return [EVENT.validate_json(body) for (body,) in rows]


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
