"""The runner's steps for clusters. Dask is imported on first use."""

import importlib
import logging
import os
from typing import TYPE_CHECKING, NoReturn

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.cluster import ClusterState, DescribeCluster, JoinCluster, RemoteReplicate
from hillclimbd.model.outcomes import Measurement
from hillclimbd.rpc.link import Emit
from hillclimbd.runner.confinement.rules import Confinement
from hillclimbd.runner.environment.variables import for_verifiers, with_dotenv
from hillclimbd.runner.workspace.private_state import PrivateState

if TYPE_CHECKING:
    from hillclimbd.runner.cluster.dispatch import Dispatcher

# Dask does not tell a client when workers change, so we poll.
_CLUSTER_STATE_PAUSE_S = 1.0


class Clusters:
    def __init__(self, private_state: PrivateState, confinement: Confinement) -> None:
        self._private_state = private_state
        self._confinement = confinement
        # By run.
        self._dispatchers: dict[str, Dispatcher] = {}

    async def describe(self, step: DescribeCluster) -> ClusterState:
        await run_sync(_load_dask)
        from hillclimbd.runner.cluster.session import connect, security_for

        environment = await run_sync(with_dotenv, step.environment, step.project)
        security = security_for(environment, step.project)
        async with connect(step.settings, step.smt, security) as session:
            return await session.cluster_state()

    async def join(self, step: JoinCluster, emit: Emit) -> NoReturn:
        await run_sync(_load_dask)
        from hillclimbd.runner.cluster.dask_plugin import key_files
        from hillclimbd.runner.cluster.dispatch import Dispatcher
        from hillclimbd.runner.cluster.session import connect, security_for
        from hillclimbd.runner.cluster.snapshot_transfer import SnapshotTransfer

        context = step.context
        environment = self._private_state.environment(context.run_id)
        security = security_for(environment, context.project)
        # With a key, an agent could have a worker read any file.
        self._confinement.hide(os.path.join(context.project, each) for each in key_files(security))
        plain = for_verifiers(environment, context)
        async with connect(context.settings, step.smt, security) as session:
            hidden = self._confinement.hidden(context, environment)
            transfer = SnapshotTransfer(session, context, hidden)
            self._dispatchers[context.run_id] = Dispatcher(session, transfer, plain)
            try:
                known = None
                while True:
                    if (cluster_state := await session.cluster_state()) != known:
                        await emit((known := cluster_state).model_dump())
                        session.changed.fire()
                    await anyio.sleep(_CLUSTER_STATE_PAUSE_S)
            finally:
                del self._dispatchers[context.run_id]

    async def replicate(self, step: RemoteReplicate, emit: Emit) -> Measurement | None:
        dispatcher = self._dispatchers.get(step.context.run_id)
        return await dispatcher.run(step, emit) if dispatcher else None


def _load_dask() -> None:
    try:
        importlib.import_module("hillclimbd.runner.cluster.dispatch")
    except ModuleNotFoundError as missing:
        raise FailedPrecondition(
            f"A cluster needs Dask, and the daemon's Python has no {missing.name}. Install"
            " hillclimbd with its `cluster` extra."
        ) from None
    # It would log, with a traceback, each fault that it also raises.
    for name in "distributed", "distributed.client":
        logging.getLogger(name).handlers = [logging.NullHandler()]
