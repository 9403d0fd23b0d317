"""Builds the table of RPC methods for one connection."""

from functools import partial
from typing import NoReturn, get_args

from hillclimb_client.protocol.errors import PermissionDenied
from hillclimbd.daemon.api import requests
from hillclimbd.daemon.api.access import Peer
from hillclimbd.daemon.api.machine_methods import Control, MachineMethods
from hillclimbd.daemon.api.run_methods import RunMethods
from hillclimbd.daemon.api.steering_methods import SteeringMethods
from hillclimbd.daemon.runs.exec_leases import Execs
from hillclimbd.daemon.runs.recovery import Recovery
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.rpc.link import Emit, Handler, Methods


def methods_for(
    registry: Registry, recovery: Recovery, execs: Execs, control: Control, peer: Peer
) -> Methods:
    async def answer(handler: Handler, call: object, emit: Emit) -> object:
        await recovery.finished(peer.may_see if _may_concern_others(call) else peer.user.uid.__eq__)
        if isinstance(call, requests.OfProblem | requests.Compare | requests.Resume):
            environment = execs.with_callers_gpus(peer.pid, call.environment)
            call = call.model_copy(update={"environment": environment})
        return await handler(call, emit)

    methods = Methods()
    _add_handlers(methods, RunMethods(peer, registry))
    _add_handlers(methods, SteeringMethods(peer, registry))
    _add_handlers(methods, MachineMethods(peer, registry, execs, control))
    inside_step = registry.services.runners.is_inside_step(peer.pid)
    for call, handler in list(methods.table.values()):
        if inside_step and call is not requests.Try:
            methods.add(call, _refuse_step)
        elif call not in (requests.Try, requests.Shutdown):
            methods.add_stream(call, partial(answer, handler))
    return methods


def _add_handlers(methods: Methods, group: object) -> None:
    """Each public method answers the requests of its `call` annotation; with `emit`, it streams."""
    for handler in (getattr(group, name) for name in vars(type(group)) if name[0] != "_"):
        hints = handler.__annotations__
        for call in get_args(hints["call"]) or [hints["call"]]:
            (methods.add_stream if "emit" in hints else methods.add)(call, handler)


def _may_concern_others(call: object) -> bool:
    """Whether an admin's call may be about another user's runs."""
    if isinstance(call, requests.OfRun):
        return call.run != "latest"
    return call.all if isinstance(call, requests.List) else isinstance(call, requests.GetMetrics)


async def _refuse_step(_call: object) -> NoReturn:
    raise PermissionDenied(
        "An agent, a verifier or on_finish may call nothing but `hillclimb try`."
    )
