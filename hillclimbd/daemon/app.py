"""Wires the daemon's parts together, and handles its start, signals and stop."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskStatus
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimb_client.protocol.locations import socket_in
from hillclimb_client.protocol.version import PROTOCOL, RELEASE
from hillclimbd.daemon.api.access import AccessControl
from hillclimbd.daemon.api.listener import listening
from hillclimbd.daemon.api.server import Api
from hillclimbd.daemon.api.session import methods_for
from hillclimbd.daemon.host.accounts import Accounts
from hillclimbd.daemon.host.cgroups import Cgroups
from hillclimbd.daemon.host.config import read_machine, settings_warnings
from hillclimbd.daemon.host.load import LoadWatch
from hillclimbd.daemon.host.locks import lock
from hillclimbd.daemon.host.runners import Runners
from hillclimbd.daemon.host.systemd import SystemdNotifier, logout_warnings
from hillclimbd.daemon.runs.exec_leases import Execs
from hillclimbd.daemon.runs.recovery import Recovery
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.removal import enforce_retention
from hillclimbd.daemon.scheduler.claims import Claims
from hillclimbd.daemon.scheduler.run_limit import RunLimit
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.daemon.scheduler.usage_totals import UsageTotals
from hillclimbd.daemon.services import Services
from hillclimbd.daemon.store.journal_folder import JournalFolder
from hillclimbd.daemon.store.state_files import UsageFile, read_state, write_state
from hillclimbd.model.machine import Limits
from hillclimbd.model.machine_status import DaemonStatus
from hillclimbd.system.tasks import Signal

# A client may start us while the previous daemon is still exiting.
_HANDOVER_S = 20.0
# A crash loses this much of the users' totals at most.
_USAGE_PAUSE_S = 60.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Options:
    state: Path
    socket: Path | None
    config: Path
    config_required: bool
    idle_exit_s: float
    # Started on demand by a client, so it serves only that user.
    autostarted: bool


class Daemon:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._state = options.state
        self._shared = os.getuid() == 0 and not options.autostarted
        self._started_at = time.time()
        self._systemd = SystemdNotifier()
        self._cgroups = None if options.autostarted else Cgroups.delegated()
        topology, settings = read_machine(options.config, options.config_required)
        self._gpu_uuids = topology.gpu_uuids
        self._claims = Claims(topology, settings.claims)
        self._scheduler = Scheduler(topology, settings, self._claims)
        self._run_limit = RunLimit(settings.limits)
        # Fires when a client connects or disconnects, or an exec ends.
        self._activity = Signal()
        # Fires when a run comes to rest, or the settings change.
        self._runs_changed = Signal(relay=self._activity)

    async def serve(self, on_ready: Callable[[], None]) -> None:
        await self._claim_state_folder()
        inherited = self._systemd.listener()
        own = self._options.socket or Path(socket_in(str(self._state)))
        self._socket = inherited.getsockname() if inherited else str(own)
        opened = nullcontext(inherited) if inherited else listening(own, self._shared)
        with closing(self._claims), opened as listener:
            # Runners outlive runs, and runs outlive clients: cleaning up needs the outer one.
            async with anyio.create_task_group() as outer:
                outer.start_soon(self._systemd.feed_watchdog)
                outer.start_soon(self._claims.watch, self._scheduler.dispatch)
                outer.start_soon(self._scheduler.release_kept_room)
                await outer.start(self._persist_usage)
                accounts = Accounts(self._state / "users")
                runners = Runners(outer, self._state, accounts, self._cgroups, self._limits)
                async with anyio.create_task_group() as self._tasks:
                    await self._start(runners)
                    outer.start_soon(self._kill_runners_after_stop, runners)
                    log.info("ready", pid=os.getpid(), socket=self._socket, release=RELEASE)
                    self._systemd.notify("READY=1")
                    on_ready()
                    await self._api.serve(listener, inherited=bool(inherited))
                    self._systemd.notify("STOPPING=1")
                    self._tasks.cancel_scope.cancel()
                outer.cancel_scope.cancel()
        log.info("stopped")

    def describe(self) -> DaemonStatus:
        return DaemonStatus(
            pid=os.getpid(),
            release=RELEASE,
            protocol=PROTOCOL,
            started_at=self._started_at,
            socket=self._socket,
            config=str(self._options.config),
            state_dir=str(self._state),
            active_runs=self._registry.active,
            agent_calls=self._scheduler.agent_calls,
            draining=self._scheduler.draining,
            shared=self._shared,
            cgroup_controllers=self._cgroups.controllers if self._cgroups else None,
        )

    def warnings(self) -> list[str]:
        of_settings = settings_warnings(self._scheduler.allocator.settings, self._shared)
        return of_settings + logout_warnings()

    async def reload(self) -> None:
        options = self._options
        topology, settings = await run_sync(read_machine, options.config, options.config_required)
        if not topology.gpu_uuids:  # nvidia-smi fails now and then.
            gpus = tuple(self._gpu_uuids) if settings.gpus.devices is None else topology.gpus
            topology = replace(topology, gpus=gpus, gpu_uuids=self._gpu_uuids)
        self._gpu_uuids = topology.gpu_uuids
        self._scheduler.configure(topology, settings)
        self._run_limit.resize(settings.limits)
        self._runs_changed.fire()
        log.info("reloaded")

    def stop(self, drain: bool) -> None:
        async def close() -> None:
            while drain and self._scheduler.agent_calls:
                await self._scheduler.changed.wait()
            self._api.open.close()

        if drain:
            self._scheduler.drain()
        self._tasks.start_soon(close)

    def _limits(self) -> Limits:
        return self._scheduler.allocator.settings.limits

    async def _claim_state_folder(self) -> None:
        try:
            self._state.mkdir(0o700, parents=True, exist_ok=True)
            patience_s = _HANDOVER_S if self._options.autostarted else 0
            claimed = await lock(claim := self._state / "daemon.lock", patience_s)
            if claimed is not None:
                claim.write_text(str(os.getpid()))
                self._lay_out_state_folder()
        except OSError as error:
            raise FailedPrecondition(
                f"Cannot use {self._state} for state: {error.strerror}. Choose another folder."
            ) from None
        if claimed is None:
            raise FailedPrecondition(
                f"Another hillclimbd (pid {claim.read_text()}) is using {self._state}. Stop it with"
                " `hillclimb daemon stop` or SIGTERM, or choose another --state-dir."
            )

    def _lay_out_state_folder(self) -> None:
        """Each user's runner has to pass through to its own folder, and must see no other."""
        for name in "journals", "users":
            (self._state / name).mkdir(0o700, exist_ok=True)
        for folder in (self._state, self._state / "users") if self._shared else ():
            folder.chmod(folder.stat().st_mode | 0o011)

    async def _start(self, runners: Runners) -> None:
        scheduler, tasks = self._scheduler, self._tasks
        load = LoadWatch(scheduler.allocator)
        services = Services(scheduler, runners, self._run_limit, load, self._socket)
        self._execs = Execs(services, self._state / "execs.json", tasks, self._activity)
        await self._execs.restore()
        journals = JournalFolder(self._state / "journals")
        self._registry = registry = Registry(services, journals, tasks, self._runs_changed)
        self._recovery = Recovery(registry)
        access = AccessControl(services, self._shared)
        methods = partial(methods_for, registry, self._recovery, self._execs, self)
        self._api = Api(access, methods, self._limits, self._activity)
        await tasks.start(self._handle_signals)
        self._recovery.start(tasks)
        tasks.start_soon(enforce_retention, registry, self._recovery)
        tasks.start_soon(self._exit_when_idle)
        for warning in settings_warnings(services.settings, self._shared):
            log.warning(warning)

    async def _kill_runners_after_stop(self, runners: Runners) -> None:
        with self._api.open.until_closed():
            await anyio.sleep_forever()
        await runners.kill_when_overdue()

    async def _handle_signals(self, task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            task_status.started()
            async for number in signals:
                if number != signal.SIGHUP:
                    self.stop(drain=False)
                    continue
                try:
                    await self.reload()
                except HillclimbError as error:
                    log.error("the settings stay as they were", cause=str(error))

    async def _persist_usage(self, task_status: TaskStatus[None]) -> None:
        scheduler, path = self._scheduler, self._state / "usage.json"
        if stored := read_state(path, UsageFile):
            scheduler.totals = UsageTotals(stored.since, stored.users)
        task_status.started()
        while True:
            if not scheduler.tickets:
                await scheduler.changed.wait()
            try:
                await anyio.sleep(_USAGE_PAUSE_S)
            finally:
                usage = UsageFile(since=scheduler.totals.since, users=scheduler.usage())
                try:
                    write_state(path, usage, sync=True)
                except OSError as error:
                    log.warning("cannot keep the users' totals", error=str(error))

    async def _exit_when_idle(self) -> None:
        while True:
            working = self._registry.active or self._recovery.pending or self._execs.held
            idle = not (self._api.clients or working)
            with anyio.move_on_after(self._options.idle_exit_s if idle else math.inf) as timer:
                await self._activity.wait()
            if timer.cancelled_caught and not self._api.clients:
                return self.stop(drain=False)
