"""The part that runs inside a Dask worker. It forwards calls to `hillclimbd.worker`.

That is a separate process because it reaps and kills all its descendants, and must do so even
after the Dask worker is killed.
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

from hillclimbd.model.cluster import DescribeWorker, RunOnWorker
from hillclimbd.runner.cluster import archives
from hillclimbd.runner.sandbox import folders

KEY_PREFIX = "hillclimb-replicate-"
_PLUGIN = "hillclimb-worker"

Json = dict[str, Any]


def key_files(security: Any) -> list[str]:
    """Any role's key lets its holder into the cluster, and a certificate's file may hold one."""
    roles, kinds = ("client", "worker", "scheduler"), ("key", "cert")
    stated = (getattr(security, f"tls_{role}_{kind}") for role in roles for kind in kinds)
    # One with a line break is the key itself.
    return [path for path in stated if path and "\n" not in path]


class _WorkerProcess:
    def __init__(self, worker: Worker) -> None:
        folders.make_private(folders.WORKERS_FOLDER)
        self.private = Path(tempfile.mkdtemp(prefix="", dir=folders.WORKERS_FOLDER))
        self.public = Path(tempfile.mkdtemp(prefix="hillclimb-", dir=worker.local_directory))
        # While the process lives, this lock keeps others from removing its folder.
        claim = os.open(self.private, os.O_RDONLY)
        fcntl.flock(claim, fcntl.LOCK_EX)
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        hidden = map(os.path.abspath, key_files(worker.security))
        arguments = list(map(str, (theirs.fileno(), claim, self.private, self.public, *hidden)))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hillclimbd.worker", *arguments],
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
    """Dask cannot stop a running task, so this closes the connection of a cancelled one."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._process: _WorkerProcess | None = None
        self._starting = threading.Lock()
        # For each of our tasks in progress, its connection to the process once it has one.
        self.connections: dict[object, socket.socket | None] = {}
        self.lock = threading.Lock()

    def process(self) -> _WorkerProcess:
        with self._starting:
            if self._process and self._process.process.poll() is not None:
                self._process.close()
                self._process = None
            self._process = self._process or _WorkerProcess(self._worker)
            return self._process

    def transition(self, key: object, start: str, finish: str, **_: object) -> None:
        if isinstance(key, str) and key.startswith(KEY_PREFIX):
            with self.lock, suppress(OSError):
                if finish == "executing":
                    self.connections[key] = None
                elif connection := self.connections.pop(key, None):
                    connection.shutdown(socket.SHUT_WR)

    async def teardown(self, worker: Worker) -> None:
        if self._process:
            await asyncio.to_thread(self._process.close)


async def describe_worker(request: Json, dask_worker: Worker) -> Json:
    """Make a worker ready for replicates, and return its process's reply about it."""
    if _PLUGIN not in dask_worker.plugins:
        await dask_worker.plugin_add(_Plugin(dask_worker), name=_PLUGIN)

    def ask() -> Json:
        with _plugin(dask_worker).process().connect() as connection:
            return _call(connection, DescribeWorker.method, request, lambda item: None)

    return await asyncio.to_thread(ask)


async def receive(
    digest: str, sealed: bool, draft: str, batch: list[archives.Chunk] | None, dask_worker: Worker
) -> None:
    """Add a batch to a snapshot, or complete the snapshot if the batch is None."""

    def store() -> None:
        process = _plugin(dask_worker).process()
        cache = (process.private if sealed else process.public) / "snapshots"
        (folder := cache / f"{digest}.{draft}").mkdir(parents=True, exist_ok=True)
        if batch is not None:
            archives.unpack(folder, batch)
            os.utime(folder)  # A stalled transfer then expires like an unused snapshot.
        elif (cache / digest).exists():
            folders.remove(folder)
        else:
            folder.rename(cache / digest)

    await asyncio.to_thread(store)


def run_replicate(key: str, topic: str, request: str, wanted: list[str]) -> Json:
    """The Dask task. Return our process's reply, the output files and this worker's address."""
    worker = get_worker()
    try:
        reply = _run_replicate(worker, key, topic, request, wanted)
    except Exception as error:  # noqa: BLE001 - A traceback that Dask cannot pickle hangs a client.
        reply = {"error": {"message": f"{error!r:.300}"}}
    return reply | {"worker": worker.address}


def _run_replicate(worker: Worker, key: str, topic: str, request: str, wanted: list[str]) -> Json:
    plugin = _plugin(worker)

    def report(place: Json | None) -> None:
        worker.log_event(topic, {"key": key, "place": place})

    with plugin.process().connect() as connection:
        with plugin.lock:
            if key not in plugin.connections:
                return {}
            plugin.connections[key] = connection
        reply = _call(connection, RunOnWorker.method, json.loads(request), report)
        if folder := reply.get("result", {}).get("folder"):
            reply["files"], reply["left"] = archives.gather_outputs(Path(folder), wanted)
    if key not in plugin.connections:
        report(None)
    return reply


def _plugin(worker: Worker) -> _Plugin:
    plugin = worker.plugins[_PLUGIN]
    assert isinstance(plugin, _Plugin)
    return plugin


def _call(
    connection: socket.socket, method: str, params: Json, on_item: Callable[[Json], None]
) -> Json:
    """Return the reply, or {} if the connection closes. The call's processes are gone by then."""
    with suppress(ConnectionError), connection.makefile("rb") as messages:
        connection.sendall(
            json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n"
        )
        for message in map(json.loads, messages):
            if message.get("method") == "item":
                on_item(message["params"]["item"])
            elif "method" not in message:
                return dict(message)
    return {}
