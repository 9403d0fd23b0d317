"""The `hillclimbd` command: wiring, signals and readiness."""

import argparse
import math
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskStatus

from hillclimb_client.errors import FailedPrecondition, HillclimbError
from hillclimb_client.locations import Home, socket_in
from hillclimb_client.protocol import PROTOCOL, RELEASE
from hillclimbd.api.server import Api, listening
from hillclimbd.api.session import Session
from hillclimbd.engine.admission import Admission
from hillclimbd.engine.registry import Registry
from hillclimbd.engine.services import Services
from hillclimbd.host.config import read_settings
from hillclimbd.host.locks import lock
from hillclimbd.host.neighbours import beacon
from hillclimbd.host.runners import Runners
from hillclimbd.host.topology import read_topology
from hillclimbd.logs import configure_logging
from hillclimbd.model.status import DaemonStatus
from hillclimbd.scheduler.run_limit import RunLimit
from hillclimbd.scheduler.service import Scheduler
from hillclimbd.store.archive import Archive
from hillclimbd.tasks import Signal, first_cause

# A client may start us while the last daemon is still on its way out.
_HANDOVER_S = 20.0
_DESCRIPTORS = 16384

log = structlog.get_logger()


class Daemon:
    def __init__(self, arguments: argparse.Namespace) -> None:
        home = Home(os.environ)
        self._arguments = arguments
        self._state = Path(arguments.state_dir or home.state).absolute()
        self._socket = Path(arguments.socket or socket_in(str(self._state))).absolute()
        self._config = Path(arguments.config or home.config).absolute()
        self._started_at = time.time()
        topology = read_topology()
        settings = read_settings(self._config, topology, required=bool(arguments.config))
        self._scheduler = Scheduler(topology, settings)
        self._run_limit = RunLimit(settings.limits.max_active_runs)

    async def serve(self) -> None:
        await self._claim_state_folder()
        with beacon(), listening(self._socket) as listener:
            # Runners outlive runs, and runs outlive clients, so each can clean up through the next.
            async with anyio.create_task_group() as runner_tasks:
                runners = Runners(runner_tasks, self._state)
                async with anyio.create_task_group() as self._tasks:
                    await self._serve_clients(listener, runners)
                    self._tasks.cancel_scope.cancel()
                runner_tasks.cancel_scope.cancel()
        log.info("stopped")

    def describe(self) -> DaemonStatus:
        return DaemonStatus(
            pid=os.getpid(),
            release=RELEASE,
            protocol=PROTOCOL,
            started_at=self._started_at,
            socket=str(self._socket),
            config=str(self._config),
            state_dir=str(self._state),
            active_runs=self._registry.active,
        )

    def reload(self) -> None:
        topology = read_topology()
        settings = read_settings(self._config, topology, required=bool(self._arguments.config))
        self._scheduler.configure(topology, settings)
        self._run_limit.resize(settings.limits.max_active_runs)
        log.info("reloaded")

    def stop(self, drain: bool) -> None:
        async def close() -> None:
            if drain:
                await self._scheduler.drain()
            self._api.open.close()

        self._tasks.start_soon(close)

    async def _claim_state_folder(self) -> None:
        try:
            self._state.mkdir(0o700, parents=True, exist_ok=True)
            patience_s = 0 if self._arguments.ready_fd is None else _HANDOVER_S
            claimed = await lock(claim := self._state / "daemon.lock", patience_s)
            if claimed is not None:
                claim.write_text(str(os.getpid()))
        except OSError as error:
            raise FailedPrecondition(
                f"Cannot use {self._state} for state: {error.strerror}. Choose another folder."
            ) from None
        if claimed is None:
            raise FailedPrecondition(
                f"Another hillclimbd (pid {claim.read_text()}) is using {self._state}. Stop it with"
                " `hillclimb daemon stop` or SIGTERM, or choose another --state-dir."
            )

    async def _serve_clients(self, listener: socket.socket, runners: Runners) -> None:
        activity = Signal()
        services = Services(self._scheduler, runners, self._run_limit, str(self._socket))
        registry = Registry(services, Archive(self._state / "journals"), self._tasks, activity)
        admission = Admission(registry)
        self._registry = registry
        self._api = Api(
            runners,
            lambda user, in_step: Session(user, registry, admission, self).methods(in_step),
            activity,
        )
        await self._tasks.start(self._handle_signals)
        registry.recover()
        self._tasks.start_soon(self._exit_when_idle, activity)
        log.info("ready", pid=os.getpid(), socket=str(self._socket), release=RELEASE)
        _tell_starter(self._arguments, "ready")
        await self._api.serve(listener)

    async def _handle_signals(self, task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            task_status.started()
            async for number in signals:
                if number != signal.SIGHUP:
                    self.stop(drain=False)
                    continue
                try:
                    self.reload()
                except HillclimbError as error:
                    log.error("the settings stay as they were", cause=str(error))

    async def _exit_when_idle(self, activity: Signal) -> None:
        while True:
            idle = not self._api.clients and not self._registry.active
            with anyio.move_on_after(self._arguments.idle_exit if idle else math.inf) as timer:
                await activity.wait()
            if timer.cancelled_caught and not self._api.clients:
                return self.stop(drain=False)


def _tell_starter(arguments: argparse.Namespace, message: str) -> None:
    if arguments.ready_fd is not None:
        with suppress(OSError), open(arguments.ready_fd, "w") as starter:
            starter.write(message)
        arguments.ready_fd = None


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hillclimbd",
        description="Run the scheduler daemon in the foreground. `hillclimb` starts one by itself.",
    )
    parser.add_argument("--version", action="version", version=f"hillclimbd {RELEASE}")
    parser.add_argument("--config", metavar="F", help="the machine settings (hillclimbd.yaml)")
    parser.add_argument(
        "--socket", metavar="S", help="where to listen (default: in the state folder)"
    )
    parser.add_argument("--state-dir", metavar="D", help="where to keep the journals")
    parser.add_argument(
        "--idle-exit",
        metavar="SECONDS",
        type=float,
        default=math.inf,
        help="exit after this long with no client and no active run",
    )
    # A client that starts the daemon reads "ready", or the error, from this descriptor.
    parser.add_argument("--ready-fd", type=int, help=argparse.SUPPRESS)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    if arguments.ready_fd is not None:
        os.set_inheritable(arguments.ready_fd, False)
    configure_logging()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_DESCRIPTORS, hard)), hard))
    try:
        anyio.run(Daemon(arguments).serve, backend_options={"use_uvloop": True})
    except Exception as error:
        cause = first_cause(error)
        if not isinstance(cause, HillclimbError):
            raise
        print(f"{cause.code}: {cause}", file=sys.stderr)
        _tell_starter(arguments, f"{cause.code}: {cause}")
        return 1
    return 0
