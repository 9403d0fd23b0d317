"""What runs inside a Dask worker: a go-between for its outpost, which does the work.

The outpost is a process of its own because it reaps and kills all that is below it, and has to
outlive a worker that is killed.
"""

import asyncio
import fcntl
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker

from hillclimbd.process import folders
from hillclimbd.runner.cluster import parcels

KEY_PREFIX = "hillclimb-replicate-"
_PLUGIN = "hillclimb-outpost"

Json = dict[str, Any]


def key_files(security: Any) -> list[str]:
    """Any role's key lets its holder into the cluster, and a certificate's file may hold one."""
    roles, kinds = ("client", "worker", "scheduler"), ("key", "cert")
    stated = (getattr(security, f"tls_{role}_{kind}") for role in roles for kind in kinds)
    # One with a line break is the key itself.
    return [path for path in stated if path and "\n" not in path]


class _Outpost:
    def __init__(self, worker: Worker) -> None:
        folders.make_private(folders.OUTPOSTS)
        self.private = Path(tempfile.mkdtemp(prefix="", dir=folders.OUTPOSTS))
        self.public = Path(tempfile.mkdtemp(prefix="hillclimb-", dir=worker.local_directory))
        # While the outpost lives, this keeps others from sweeping its folder.
        claim = os.open(self.private, os.O_RDONLY)
        fcntl.flock(claim, fcntl.LOCK_EX)
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        hidden = map(os.path.abspath, key_files(worker.security))
        arguments = list(map(str, (theirs.fileno(), claim, self.private, self.public, *hidden)))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hillclimbd.outpost", *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), claim],
                start_new_session=True,
            )
        os.close(claim)

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._link, [b"\0"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        self._link.close()
        self.process.wait()
        for folder in self.private, self.public:
            folders.remove(folder)


class _Plugin(WorkerPlugin):
    """Dask cannot stop a task that has begun. This ends the line of one that nobody waits for."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._outpost: _Outpost | None = None
        self._starting = threading.Lock()
        # For each of our tasks in progress, its connection to the outpost once it has one.
        self.lines: dict[object, socket.socket | None] = {}
        self.changing = threading.Lock()

    def outpost(self) -> _Outpost:
        with self._starting:
            if self._outpost and self._outpost.process.poll() is not None:
                self._outpost.close()
                self._outpost = None
            self._outpost = self._outpost or _Outpost(self._worker)
            return self._outpost

    def transition(self, key: object, start: str, finish: str, **_: object) -> None:
        if isinstance(key, str) and key.startswith(KEY_PREFIX):
            with self.changing, suppress(OSError):
                if finish == "executing":
                    self.lines[key] = None
                elif line := self.lines.pop(key, None):
                    line.shutdown(socket.SHUT_WR)

    async def teardown(self, worker: Worker) -> None:
        if self._outpost:
            await asyncio.to_thread(self._outpost.close)


async def enlist(request: Json, dask_worker: Worker) -> Json:
    """Make a worker ready for replicates, and return its outpost's reply about it."""
    if _PLUGIN not in dask_worker.plugins:
        await dask_worker.plugin_add(_Plugin(dask_worker), name=_PLUGIN)

    def ask() -> Json:
        with _plugin(dask_worker).outpost().connect() as line:
            return _call(line, "enlist", request, lambda item: None)

    return await asyncio.to_thread(ask)


async def receive(
    digest: str, sealed: bool, draft: str, batch: list[parcels.Piece] | None, dask_worker: Worker
) -> None:
    """Add to a parcel. No batch ends it."""

    def store() -> None:
        outpost = _plugin(dask_worker).outpost()
        shelf = (outpost.private if sealed else outpost.public) / "shelf"
        (folder := shelf / f"{digest}.{draft}").mkdir(parents=True, exist_ok=True)
        if batch is not None:
            parcels.unpack(folder, batch)
            os.utime(folder)  # One that stops arriving is discarded like one that is not used.
        elif (shelf / digest).exists():
            folders.remove(folder)
        else:
            folder.rename(shelf / digest)

    await asyncio.to_thread(store)


def visit(key: str, topic: str, request: str, wanted: list[str]) -> Json:
    """The task. Return the outpost's reply, the replicate's files and this worker's address."""
    worker = get_worker()
    try:
        reply = _visit(worker, key, topic, request, wanted)
    except Exception as error:  # noqa: BLE001 - A traceback that Dask cannot pickle hangs a client.
        reply = {"error": {"message": f"{error!r:.300}"}}
    return reply | {"worker": worker.address}


def _visit(worker: Worker, key: str, topic: str, request: str, wanted: list[str]) -> Json:
    plugin = _plugin(worker)

    def tell(place: Json | None) -> None:
        worker.log_event(topic, {"key": key, "place": place})

    with plugin.outpost().connect() as line:
        with plugin.changing:
            if key not in plugin.lines:
                return {}
            plugin.lines[key] = line
        reply = _call(line, "host", json.loads(request), tell)
        if folder := reply.get("result", {}).get("folder"):
            reply["files"], reply["left"] = parcels.gather_outputs(Path(folder), wanted)
    if key not in plugin.lines:
        tell(None)
    return reply


def _plugin(worker: Worker) -> _Plugin:
    plugin = worker.plugins[_PLUGIN]
    assert isinstance(plugin, _Plugin)
    return plugin


def _call(line: socket.socket, method: str, params: Json, on_item: Callable[[Json], None]) -> Json:
    """Return the reply, or nothing if the line ends. No process of the call is left by then."""
    with suppress(ConnectionError), line.makefile("rb") as messages:
        line.sendall(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
        for message in map(json.loads, messages):
            if message.get("method") == "item":
                on_item(message["params"]["item"])
            elif "method" not in message:
                return dict(message)
    return {}
