"""The methods about the machine and the daemon, as answered for one caller."""

from typing import Any, Protocol

from anyio.to_thread import run_sync

from hillclimbd.daemon.api import metrics, requests
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.api.machine_view import machine_status
from hillclimbd.daemon.api.streaming import follow
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.model import project_files
from hillclimbd.model.base import Model
from hillclimbd.model.calls import Call
from hillclimbd.model.machine_status import DaemonStatus, MachineStatus
from hillclimbd.model.steps import CheckHealth
from hillclimbd.rpc.link import Emit, Methods


class Control(Protocol):
    """The daemon itself, as far as callers can steer it."""

    def describe(self) -> DaemonStatus: ...

    def warnings(self) -> list[str]: ...

    async def reload(self) -> None: ...

    def stop(self, drain: bool) -> None: ...


class MachineMethods:
    def __init__(self, peer: Peer, registry: Registry, control: Control) -> None:
        self._peer = peer
        self._registry = registry
        self._scheduler = registry.services.scheduler
        self._control = control

    def add_to(self, methods: Methods) -> None:
        methods.add(requests.Doctor, self._doctor)
        methods.add(requests.Measure, self._metrics)
        methods.add(requests.Describe, self._describe)
        methods.add(requests.Reload, self._reload)
        methods.add(requests.Shutdown, self._shutdown)
        methods.add_stream(requests.Ps, self._ps)
        methods.add(project_files.ListChoices, self._pass_on)
        for call in project_files.ListProblems, project_files.FetchProblem, project_files.ReadSuite:
            methods.add(call, self._pass_on)

    async def _pass_on(self, call: Call[Any]) -> Model:
        reply: Model = await self._registry.services.runners.call(self._peer.user.uid, call)
        return reply

    async def _doctor(self, call: requests.Doctor) -> requests.Diagnosis:
        examine = CheckHealth(project=call.project, environment=call.environment)
        health = await self._registry.services.runners.call(self._peer.user.uid, examine)
        machine = self._ledger()
        return requests.Diagnosis(
            **dict(health),
            daemon=self._control.describe(),
            memory=machine.memory,
            gpus=[gpu.device for gpu in machine.gpus],
            warnings=await run_sync(self._control.warnings),
        )

    async def _ps(self, call: requests.Ps, emit: Emit) -> MachineStatus:
        if call.follow:
            await follow(self._ledger, self._scheduler.changed, emit)
        return self._ledger()

    async def _metrics(self, _call: requests.Measure) -> requests.Metrics:
        return requests.Metrics(metrics=metrics.gather(self._registry, self._peer))

    async def _describe(self, _call: requests.Describe) -> DaemonStatus:
        return self._control.describe()

    async def _reload(self, _call: requests.Reload) -> requests.Reloaded:
        self._peer.require_admin("reload the daemon's settings")
        await self._control.reload()
        warnings = await run_sync(self._control.warnings)
        return requests.Reloaded(**dict(self._control.describe()), warnings=warnings)

    async def _shutdown(self, call: requests.Shutdown) -> DaemonStatus:
        self._peer.require_admin("stop the daemon")
        self._control.stop(call.drain)
        return self._control.describe()

    def _ledger(self) -> MachineStatus:
        return machine_status(self._registry.services, self._peer)
