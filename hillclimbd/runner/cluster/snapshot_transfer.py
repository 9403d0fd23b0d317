"""Sending a run's snapshot to each worker once."""

import os
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimbd.model.cluster import SnapshotId
from hillclimbd.model.run import RunContext
from hillclimbd.runner.cluster import archives, dask_plugin
from hillclimbd.runner.cluster.session import DaskSession
from hillclimbd.runner.workspace.run_folder import PUBLIC, View, Workspace
from hillclimbd.runner.workspace.snapshot import walk

_BATCH_S = 600.0
# A sealed view links to larger public files. Scripts stay in place, to find what is beside them.
_MAX_REPEATED_BYTES = 1 << 20


class SnapshotTransfer:
    def __init__(self, session: DaskSession, context: RunContext, hidden: list[str]) -> None:
        """`hidden` is what no step may read unless its view shows it."""
        self._session = session
        self._context = context
        self.hidden = hidden
        self._snapshots: dict[View, SnapshotId] = {}
        self._hashing = anyio.Lock(fast_acquire=True)
        # By worker and digest.
        self._sending: dict[tuple[str, str], anyio.Lock] = defaultdict(anyio.Lock)
        self._sent_at: dict[tuple[str, str], float] = {}

    async def snapshot(self, view: View) -> SnapshotId:
        """A sealed view links to the public one, so ask for that first."""
        async with self._hashing:
            if view not in self._snapshots:
                chunks = self._chunks(view)
                digest = await run_sync(archives.digest_of, chunks, abandon_on_cancel=True)
                self._snapshots[view] = SnapshotId(digest=digest, place=view.place)
        return self._snapshots[view]

    async def deliver(
        self, snapshot: SnapshotId, address: str, missed_at: float
    ) -> Exception | None:
        """Send a snapshot, unless it was sent after `missed_at`. Return any failure."""
        view = next(view for view, each in self._snapshots.items() if each == snapshot)
        send = partial(self._session.run_on, address, dask_plugin.receive)
        async with self._sending[key := (address, snapshot.digest)]:
            if self._sent_at.get(key, 0) > missed_at:
                return None
            batches, draft = archives.batches(self._chunks(view)), secrets.token_hex(4)
            while True:
                batch = await run_sync(next, batches, None)
                failure = TimeoutError("it did not answer")
                with anyio.move_on_after(_BATCH_S), suppress(OSError):
                    failure = await send(snapshot.digest, bool(snapshot.place), draft, batch)
                if failure:
                    return failure
                if batch is None:
                    self._sent_at[key] = anyio.current_time()
                    return None

    def _chunks(self, view: View) -> Iterator[archives.Chunk]:
        public = set() if view == PUBLIC else {name for name, _ in self._entries(PUBLIC)}
        for name, path in self._entries(view):
            if "/" not in name and path.is_symlink() and not os.path.isabs(os.readlink(path)):
                yield archives.link(name, os.readlink(path))
            elif name in public and path.is_file() and path.stat().st_size > _MAX_REPEATED_BYTES:
                cache = "../" * (name.count("/") + 2) + archives.PUBLIC_LINK
                yield archives.link(name, f"{cache}/{self._snapshots[PUBLIC].digest}/{name}")
            else:
                yield from archives.chunks_of(name, path)

    def _entries(self, view: View) -> Iterator[tuple[str, Path]]:
        workspace, shown = Workspace.at(self._context.folder), view.shown(self._context.problem)
        hidden = {Path(each).resolve() for each in self.hidden if each not in shown}
        for top in filter(Path.exists, (workspace.problem_in(view), workspace.data_in(view))):
            for path in _files(top, hidden):
                yield str(path.relative_to(top.parent)), path


def _files(top: Path, hidden: set[Path]) -> Iterator[Path]:
    """What was too large to copy is behind a link, with its hidden parts still in it."""
    if top.is_symlink():
        # A relative one leads into the snapshot, and stays a link.
        yield from walk(top, hidden, set()) if os.path.isabs(os.readlink(top)) else [top]
        return
    yield top
    for entry in sorted(top.iterdir()):
        yield from walk(entry, hidden if entry.is_symlink() else set(), set())
