"""RPC handlers for the machine and the daemon. `session` registers each public method."""

from typing import Protocol, cast

from anyio.to_thread import run_sync

from hillclimb_client.protocol.wording import clip, escaped
from hillclimbd.daemon.api import machine_view, metrics, requests, streaming
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.runs.exec_leases import Execs
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.model.base import Model
from hillclimbd.model.machine_status import DaemonStatus, MachineStatus
from hillclimbd.model.project_steps import (
    FetchProblem,
    FetchTemplates,
    ListChoices,
    ListProblems,
    ReadSuite,
)
from hillclimbd.model.rpc_calls import Call
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import CheckHealth
from hillclimbd.model.validation import validate
from hillclimbd.model.visible_gpus import parse_visible_gpus
from hillclimbd.rpc.link import Emit

_LABEL_WIDTH = 40


class Control(Protocol):
    """The operations on the daemon itself that callers can trigger."""

    def describe(self) -> DaemonStatus: ...

    def warnings(self) -> list[str]: ...

    async def reload(self) -> None: ...

    def stop(self, drain: bool) -> None: ...


class MachineMethods:
    def __init__(self, peer: Peer, registry: Registry, execs: Execs, control: Control) -> None:
        self._peer = peer
        self._execs = execs
        self._registry = registry
        self._services = registry.services
        self._control = control

    async def forward_to_runner(
        self, call: ListChoices | ListProblems | FetchProblem | FetchTemplates | ReadSuite
    ) -> Model:
        return await self._services.runners.call(self._peer.user.uid, cast("Call[Model]", call))

    async def doctor(self, call: requests.Doctor) -> requests.Diagnosis:
        examine = CheckHealth(project=call.project, environment=call.environment)
        health = await self._services.runners.call(self._peer.user.uid, examine)
        machine = self._machine_status()
        return requests.Diagnosis(
            **dict(health),
            daemon=self._control.describe(),
            memory=machine.memory,
            gpus=[gpu.device for gpu in machine.gpus],
            warnings=await run_sync(self._control.warnings),
        )

    async def exec(self, call: requests.Exec, emit: Emit) -> requests.Leased:
        given = {"--cpus": call.cpus, "--gpus": call.gpus, "--memory": call.memory}
        flags = validate(requests.ExecFlags, given, "exec")
        visible = parse_visible_gpus(call.visible_gpus)
        needs = Needs(flags.cpus, flags.memory or 0, flags.gpus, visible_gpus=visible)
        label = clip(escaped(call.label), _LABEL_WIDTH)
        on = await self._execs.acquire(self._peer.user.name, self._peer.pid, needs, label, emit)
        return requests.Leased(**on.model_dump(include=set(requests.Leased.model_fields)))

    async def ps(self, call: requests.Ps, emit: Emit) -> MachineStatus:
        if call.follow:
            await streaming.follow(self._machine_status, self._services.scheduler.changed, emit)
        return self._machine_status()

    async def metrics(self, call: requests.GetMetrics) -> requests.Metrics:
        return requests.Metrics(metrics=metrics.gather(self._registry, self._peer))

    async def describe(self, call: requests.Describe) -> DaemonStatus:
        return self._control.describe()

    async def reload(self, call: requests.Reload) -> requests.Reloaded:
        self._peer.require_admin("reload the daemon's settings")
        await self._control.reload()
        warnings = await run_sync(self._control.warnings)
        return requests.Reloaded(**dict(self._control.describe()), warnings=warnings)

    async def shutdown(self, call: requests.Shutdown) -> DaemonStatus:
        self._peer.require_admin("stop the daemon")
        self._control.stop(call.drain)
        return self._control.describe()

    def _machine_status(self) -> MachineStatus:
        return machine_view.describe_machine(self._services, self._peer)
