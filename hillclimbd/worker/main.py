"""The entry point of the process beside a Dask worker. It ends when that worker does."""

import fcntl
import os
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import anyio

from hillclimbd.rpc.link import Link, Server
from hillclimbd.rpc.socket_stream import SocketStream
from hillclimbd.runner.sandbox import folders, kernel, messages
from hillclimbd.runner.sandbox.spawner import Spawner
from hillclimbd.system.logs import configure_logging
from hillclimbd.worker.service import WorkerService

_MAX_CALL_BYTES = 1 << 30


async def serve(worker: socket.socket, service: WorkerService, spawner: Spawner) -> None:
    """The Dask worker passes a socket for each call. When it exits, all replicates end."""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(spawner.dismiss_idle_supervisors)
        tasks.start_soon(service.cache.discard_unused)
        tasks.start_soon(service.claims.watch)
        tasks.start_soon(_end_on_request, tasks.cancel_scope)
        while True:
            await anyio.wait_readable(worker)
            if (descriptor := messages.receive(worker, 1)[1]) is None:
                break
            tasks.start_soon(_answer, socket.socket(fileno=descriptor), service)
        tasks.cancel_scope.cancel()


async def _answer(connection: socket.socket, service: WorkerService) -> None:
    with ExitStack() as kept:
        async with Link.over(SocketStream(connection), _MAX_CALL_BYTES) as link:
            await Server(link, service.methods(kept), max_calls=1).serve()


async def _end_on_request(scope: anyio.CancelScope) -> None:
    """Slurm signals every process of a job that it ends."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        await anext(signals)
    scope.cancel()


def _sweep_abandoned() -> None:
    """A worker process that got SIGKILL has left private files behind."""
    for folder in Path(folders.WORKERS_FOLDER).glob("*/snapshots"):
        with suppress(OSError), ExitStack() as opened:
            opened.callback(os.close, claim := os.open(folder.parent, os.O_RDONLY))
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folders.remove(folder.parent)


def main() -> None:
    link, claim = map(int, sys.argv[1:3])
    private, public = map(Path, sys.argv[3:5])
    os.set_inheritable(link, False)
    kernel.prctl(kernel.PR_SET_NAME, b"hc-worker")
    configure_logging()
    _sweep_abandoned()
    tempfile.tempdir = str(private)
    try:
        with closing(Spawner(claim)) as spawner:
            service = WorkerService(spawner, private, public, keys=sys.argv[5:])
            worker = socket.socket(fileno=link)
            anyio.run(serve, worker, service, spawner, backend_options={"use_uvloop": True})
    finally:
        for folder in private, public:
            with suppress(OSError):
                folders.remove(folder)
