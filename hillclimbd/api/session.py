"""The methods that one connection may call."""

from typing import NoReturn

from hillclimb_client.errors import PermissionDenied
from hillclimbd.api import requests
from hillclimbd.api.access import Peer
from hillclimbd.api.machine_methods import Control, MachineMethods
from hillclimbd.api.run_methods import RunMethods
from hillclimbd.engine.registry import Registry
from hillclimbd.host.accounts import Accounts
from hillclimbd.rpc import Methods


def methods_for(
    registry: Registry, accounts: Accounts, control: Control, peer: Peer, pid: int
) -> Methods:
    methods = Methods()
    RunMethods(peer, registry, accounts).add_to(methods)
    MachineMethods(peer, registry, control).add_to(methods)
    if registry.services.runners.is_inside_step(pid):
        for call, _ in list(methods.table.values()):
            if call is not requests.Try:
                methods.add(call, _refuse_step)
    return methods


async def _refuse_step(_call: object) -> NoReturn:
    raise PermissionDenied(
        "An agent, a verifier or on_finish may call nothing but `hillclimb try`."
    )
