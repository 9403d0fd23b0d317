"""The runner's steps for clusters. Dask loads with the first of them."""

import importlib
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.errors import FailedPrecondition, InvalidArgument
from hillclimbd.model.cluster import (
    Enlist,
    JoinCluster,
    RemoteReplicate,
    Survey,
    SurveyCluster,
    Visited,
)
from hillclimbd.model.problem import Problem
from hillclimbd.rpc import Emit
from hillclimbd.runner.confinement import Confinement
from hillclimbd.runner.environment import for_verifiers, with_dotenv
from hillclimbd.runner.vault import Vault

if TYPE_CHECKING:
    from hillclimbd.runner.cluster.dispatch import Dispatcher

# A client hears of no change in the workers that it does not ask for.
_SURVEY_PAUSE_S = 1.0


class Clusters:
    def __init__(self, vault: Vault, confinement: Confinement) -> None:
        self._vault = vault
        self._confinement = confinement
        # By run.
        self._dispatchers: dict[str, Dispatcher] = {}

    async def survey(self, step: SurveyCluster) -> Survey:
        await run_sync(_load_dask)
        from hillclimbd.runner.cluster.session import connect, security_for

        environment = await run_sync(with_dotenv, step.environment, step.project)
        enlist = Enlist(settings=step.settings, smt=step.smt)
        async with connect(enlist, security_for(environment, step.project)) as session:
            return await session.survey()

    async def join(self, step: JoinCluster, emit: Emit) -> NoReturn:
        await run_sync(_load_dask)
        from hillclimbd.runner.cluster.dispatch import Dispatcher
        from hillclimbd.runner.cluster.freight import Freight
        from hillclimbd.runner.cluster.session import connect, security_for
        from hillclimbd.runner.cluster.worker import key_files

        site = step.site
        environment = self._vault.environment(site.run_id)
        security = security_for(environment, site.project)
        # With a key, an agent could have a worker read any file.
        self._confinement.hide(os.path.join(site.project, each) for each in key_files(security))
        plain = for_verifiers(environment, site)
        async with connect(Enlist(settings=site.settings, smt=step.smt), security) as session:
            freight = Freight(session, site, self._confinement.hidden(site, environment))
            self._dispatchers[site.run_id] = Dispatcher(session, freight, plain)
            try:
                known = None
                while True:
                    if (survey := await session.survey()) != known:
                        await emit((known := survey).model_dump())
                        session.news.fire()
                    await anyio.sleep(_SURVEY_PAUSE_S)
            finally:
                del self._dispatchers[site.run_id]

    async def replicate(self, step: RemoteReplicate, emit: Emit) -> Visited:
        if not (dispatcher := self._dispatchers.get(step.site.run_id)):
            return Visited(measurement=None)
        return await dispatcher.run(step, emit)


def require_portable(problem: Problem, source: str, data: str | None) -> None:
    """Workers get the snapshot, and nothing that lies around it."""
    outside = [
        path
        for path in (*problem.private, *problem.holdout_inputs)
        if not any(map(Path(path).is_relative_to, filter(None, (source, data))))
    ]
    if outside or problem.levels_above:
        raise InvalidArgument(
            f"The problem uses {outside[0] if outside else 'files'} outside {source}, which a"
            " cluster's workers do not get. Move that into the folder, or leave out the cluster."
        )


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
