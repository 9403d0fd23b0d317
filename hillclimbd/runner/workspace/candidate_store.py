"""A run's candidates, with each distinct file stored once under its SHA-256.

The store is one SQLite file in the run's folder, out of every step's reach. Saving a candidate
takes one fsync, where loose objects would take one for each file and one for their folder.
"""

import hashlib
import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import Values
from hillclimbd.model.run import RunContext
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.problems.supplied.hillclimb.spaces import ParamsError, params_file
from hillclimbd.runner.sandbox.durable_files import sync
from hillclimbd.runner.sandbox.untrusted_files import Unusable
from hillclimbd.runner.workspace.file_tree import FILE, Blob, FileTree, read_tree
from hillclimbd.runner.workspace.run_folder import Workspace

_OPEN_STORES = 128
# With an exclusive lock the write-ahead log needs no shared memory, and so works on NFS too.
_SET_UP = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS blobs (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS trees (candidate TEXT PRIMARY KEY, entries TEXT NOT NULL);
"""


class CandidateStore:
    def __init__(self, context: RunContext) -> None:
        self._problem = context.problem
        self._workspace = Workspace.at(context.folder)

    def load(self, search: str, candidate: str) -> FileTree:
        """Read the candidate's own folder if it is not stored, as in a run of release 0.1.0."""
        if (stored := self._stored(search, candidate)) is not None:
            return stored
        if self._problem.repository:
            raise Unusable(f"{candidate} is missing from {self._workspace.store}")
        return read_tree(self._workspace.candidate(search, candidate), self._problem.files)

    def save(self, search: str, candidate: str, tree: FileTree) -> None:
        """Store a candidate durably, before the journal records it."""
        blobs = [(blob.digest, blob.read()) for blob in tree.values()]
        row = f"{search}/{candidate}", json.dumps([(p, b.digest, b.mode) for p, b in tree.items()])
        try:
            with self._transaction(create=True) as database:
                database.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs)
                database.execute("INSERT OR REPLACE INTO trees VALUES (?, ?)", row)
        except OSError:
            # An earlier call's tree would be loaded. A repository's stays in its work tree.
            if self._stored(search, candidate) or self._problem.repository:
                raise
            # A full disk must not lose paid work, and the candidate's folder holds it already.
            folder = self._workspace.candidate(search, candidate)
            sync(*{folder / each for path in map(Path, tree) for each in (path, *path.parents)})

    def _stored(self, search: str, candidate: str) -> FileTree | None:
        with suppress(OSError), self._transaction() as database:
            query = "SELECT entries FROM trees WHERE candidate = ?"
            for [entries] in database.execute(query, [f"{search}/{candidate}"]).fetchall():
                return {
                    path: self._blob(database, digest, mode)
                    for path, digest, mode in json.loads(entries)
                }
        return None

    def _blob(self, database: sqlite3.Connection, digest: str, mode: int) -> Blob:
        row = database.execute("SELECT content FROM blobs WHERE digest = ?", [digest]).fetchone()
        if row and (blob := Blob.of(row[0], mode)).digest == digest:
            return blob
        raise FailedPrecondition(
            f"{self._workspace.store} is damaged: a file does not match its digest. Restore it"
            " from a backup, or remove it to use the files in the candidates' folders.",
            reason_code="store_damaged",
        )

    @contextmanager
    def _transaction(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        path = self._workspace.store
        if create and not path.exists():
            path.touch()
        with _opening:
            # The inode changes if the run's folder is restored from a copy.
            shared = _shared_connection(path, path.stat().st_ino)
        try:
            with shared.lock, shared.connection as connection:
                yield connection
        except sqlite3.Error as error:
            raise OSError(None, str(error), str(path)) from None


class _SharedConnection:
    """Stays open between steps, because opening and closing cost more than a save."""

    def __init__(self, path: Path, _inode: int) -> None:
        self.lock = threading.Lock()
        self._path = path

    @cached_property
    def connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, check_same_thread=False)
        try:
            connection.executescript(_SET_UP)
        except sqlite3.Error:
            connection.close()  # Or its lock would keep out the next attempt.
            raise
        weakref.finalize(self, connection.close)
        return connection


_opening = threading.Lock()
_shared_connection = lru_cache(_OPEN_STORES)(_SharedConnection)


def close_stores() -> None:
    """Each closes once no step is using it, and opens again on demand."""
    _shared_connection.cache_clear()


def describe(tree: FileTree) -> Written:
    """Journals hold this digest and detect copies by it, so its formula cannot change."""
    hashed, size, params, params_error = hashlib.sha256(), 0, None, None
    for path, blob in tree.items():
        size += len(content := blob.read())
        if path != PARAMS:
            hashed.update(b"%b\0%d\0%b" % (path.encode(), len(content), content))
            hashed.update(b"" if blob.mode == FILE else b"\0%o" % blob.mode)
    if PARAMS in tree:
        params_error = params_file.first_fault(decode(tree[PARAMS].read()).encode())
        with suppress(ParamsError):
            params = _declared(tree)
    found = {"digest": hashed.hexdigest(), "code_bytes": size}
    return Written.model_validate(found | {"params": params, "params_error": params_error})


def with_values(
    tree: FileTree, values: Values | None, key: Literal["value", "default"]
) -> FileTree:
    """Set each parameter's `value`, for a trial, or its `default`, for a child."""
    if values is None:
        # A trial does not get an invalid params.json, and so uses the defaults in the code.
        return {path: blob for path, blob in tree.items() if path != PARAMS or key == "default"}
    entries = (
        f'  "{name}": {json.dumps(entry | {key: values[name]})}'
        for name, entry in _declared(tree).items()
    )
    return tree | {PARAMS: Blob.of(("{\n" + ",\n".join(entries) + "\n}\n").encode())}


def _declared(tree: FileTree) -> dict[str, dict[str, object]]:
    return params_file.parse(decode(tree[PARAMS].read()).encode())
