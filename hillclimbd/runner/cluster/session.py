"""A connection to a Dask scheduler, with what is known of its workers."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from typing import Any

import anyio
import dask.config
from distributed import Client, Security

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.version import RELEASE
from hillclimbd.model.cluster import ClusterState, DescribeWorker, Worker
from hillclimbd.model.machine import Smt
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.cluster import dask_plugin
from hillclimbd.runner.sandbox.caches import home_of
from hillclimbd.system.machine_identity import machine_id
from hillclimbd.system.tasks import Signal

_CONNECT_S = 5.0
# Our process there has to load, perhaps from a network file system.
_ANSWER_S = 60.0
_CLOSE_S = 0.5
# A single failure may be chance.
_MAX_FAULTS_IN_A_ROW = 2
_INSTALL = f"Install release {RELEASE} there, with its `cluster` extra, and restart it."

_closing: set[asyncio.Future[None]] = set()


class DaskSession:
    def __init__(self, client: Any, describe_worker: DescribeWorker) -> None:
        self.client = client
        self.workers: dict[str, Worker] = {}
        # Fires for all that a replicate may wait for: a new state, a message, or the end.
        self.changed = Signal()
        self.lost = False
        self._request = describe_worker
        self._address = describe_worker.settings.cluster.address
        self._faults: dict[str, str] = {}
        self._faults_in_a_row: Counter[str] = Counter()
        # A client that has reconnected has lost its tasks and its subscriptions.
        self._first_stream = client.scheduler_comm

    async def cluster_state(self) -> ClusterState:
        """Query the workers that are new, and forget those that are gone."""
        with self._answering():
            if self.client.scheduler_comm is not self._first_stream:
                raise ConnectionError("the connection broke")
            threads = await self.client.nthreads()
        self.workers = {name: each for name, each in self.workers.items() if name in threads}
        self._faults = {name: each for name, each in self._faults.items() if name in threads}
        async with anyio.create_task_group() as tasks:
            for address in threads.keys() - self.workers.keys() - self._faults.keys():
                tasks.start_soon(self._add_worker, address, threads[address])
        return ClusterState(
            machine=machine_id(),
            workers=[each for _, each in sorted(self.workers.items())],
            faults=sorted(self._faults.values()),
        )

    def record_failure(self, address: str, cause: str) -> None:
        """Drop a worker that keeps failing: it is always idle, so Dask would always pick it."""
        self._faults_in_a_row[address] += 1
        if self._faults_in_a_row[address] >= _MAX_FAULTS_IN_A_ROW:
            self.workers.pop(address, None)
            self._faults[address] = f"The worker {address} {_unable(cause)}"

    def record_success(self, address: str) -> None:
        del self._faults_in_a_row[address]

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            with anyio.fail_after(_ANSWER_S):
                yield
        except OSError as error:
            raise _unreachable(self._address, error) from None

    async def run_on(self, address: str, function: Any, *arguments: object) -> Any:
        """Return what a function returns or raises on a worker, outside Dask's queue."""
        answers = await self.client.run(function, *arguments, workers=[address], on_error="return")
        return answers.get(address, ConnectionError("it has left"))

    async def check_scheduler(self) -> None:
        """The scheduler unpickles each task, so it needs our release too."""
        with self._answering():
            try:
                found = await self.client.run_on_scheduler(version, "hillclimbd")
            except Exception as error:  # noqa: BLE001 - Dask raises here whatever was raised there.
                found = error
        if fault := _wrong_release(found):
            raise FailedPrecondition(f"The scheduler at {self._address} {fault}")

    async def _add_worker(self, address: str, threads: int) -> None:
        fault: str | None = f"did not answer in {_ANSWER_S:g} s. Restart it."
        with anyio.move_on_after(_ANSWER_S):
            try:
                fault = await self._fault_of(address, threads)
            except OSError:  # It is shutting down, and the next poll will not find it.
                return
        if fault:
            self._faults[address] = f"The worker {address} {fault}"

    async def _fault_of(self, address: str, threads: int) -> str | None:
        found = await self.run_on(address, version, "hillclimbd")
        if isinstance(found, OSError):
            raise found
        if fault := _wrong_release(found):
            return fault
        reply = await self.run_on(address, dask_plugin.describe_worker, self._request.model_dump())
        if isinstance(reply, Exception) or "result" not in reply:
            return _unable(str(reply) if isinstance(reply, Exception) else cause_in(reply))
        described = Worker(**reply["result"], address=address, threads=threads)
        if not described.has_python:
            return (
                f"has no interpreter at {self._request.settings.remote_python}. Name one that it"
                " has with --set cluster.python=PATH."
            )
        self.workers[address] = described
        return None


@asynccontextmanager
async def connect(settings: RunSettings, smt: Smt, security: Any) -> AsyncIterator[DaskSession]:
    address = settings.cluster.address
    client = Client(
        address,
        security=security,
        timeout=_CONNECT_S,
        asynchronous=True,
        set_as_default=False,
        name="hillclimb",
    )
    try:
        try:
            with anyio.fail_after(3 * _CONNECT_S):
                await client
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            raise _unreachable(address, error) from None
        session = DaskSession(client, DescribeWorker(settings=settings, smt=smt))
        try:
            await session.check_scheduler()
            yield session
        finally:
            session.lost = True
            session.changed.fire()
    finally:
        # A client that is trying to reconnect takes a while to close, and must not be cut off.
        _closing.add(closing := asyncio.ensure_future(client.close()))
        closing.add_done_callback(_closing.discard)
        with anyio.CancelScope(shield=True):
            await asyncio.wait([closing], timeout=_CLOSE_S)


def security_for(environment: Mapping[str, str], project: str) -> Any:
    """Read Dask's TLS settings as a command of the submitter's would, not as this process's."""
    home = home_of(environment)
    paths = [environment.get("DASK_ROOT_CONFIG", "/etc/dask"), *dask.config.paths[1:]]
    paths += [f"{home}/.config/dask", *filter(None, [environment.get("DASK_CONFIG")])]
    try:
        stated = dask.config.collect([os.path.join(project, each) for each in paths], environment)
        comm = dask.config.get("distributed.comm", {}, config=stated)
        merged = dask.config.merge(dask.config.get("distributed.comm"), comm)
        with dask.config.set({"distributed.comm": merged}):
            security = Security()
    except (ValueError, TypeError) as error:
        raise FailedPrecondition(f"Dask's settings cannot be used: {error} Fix them.") from None
    for name in "tls_ca_file", "tls_client_cert", "tls_client_key":
        if (path := getattr(security, name)) and "\n" not in path:
            setattr(security, name, os.path.join(project, path))
    return security


def _unable(cause: str) -> str:
    return f"cannot run replicates: {' '.join(cause.split()).rstrip('.'):.600}."


def cause_in(reply: Mapping[str, Any]) -> str:
    return str(reply.get("error", {}).get("message", "its worker process was lost"))


def _wrong_release(found: object) -> str | None:
    if isinstance(found, str):
        return None if found == RELEASE else f"has release {found} of hillclimbd. {_INSTALL}"
    return f"does not have hillclimbd. {_INSTALL}"


def _unreachable(address: str | None, error: Exception) -> FailedPrecondition:
    cause = str(error.__cause__ or error).rstrip(".") or "it did not answer"
    return FailedPrecondition(
        f"Cannot reach the Dask scheduler at {address}: {cause:.300}. Check the address, that"
        " `dask scheduler` runs there, and Dask's TLS settings."
    )
