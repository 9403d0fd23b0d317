"""The calls that an outpost answers."""

import base64
import os
import socket
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.errors import FailedPrecondition, Unavailable
from hillclimbd.host.topology import read_topology, with_gpus
from hillclimbd.identity import cpu_model, machine_id
from hillclimbd.model.cluster import Enlist, Facilities, Host, Hosted, Place
from hillclimbd.model.machine import Cores
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.run import Site
from hillclimbd.model.steps import BuildRuntime, Pinned, Replicate
from hillclimbd.outpost.claims import WorkerClaims
from hillclimbd.outpost.shelf import Shelf
from hillclimbd.process import folders
from hillclimbd.process.spawner import Spawner
from hillclimbd.rpc import Emit, Methods
from hillclimbd.runner import code, runtimes
from hillclimbd.runner.cluster.parcels import PUBLIC_SHELF
from hillclimbd.runner.confinement import Confinement, sandbox_gaps
from hillclimbd.runner.environment import EXTRAS
from hillclimbd.runner.replicate import Measuring
from hillclimbd.runner.workspace import LINKS, Workspace

# These say where things are on one machine, so the worker's replace or follow the submitter's.
_THE_WORKERS = ("HOME", "USER", "LOGNAME", "HOSTNAME")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_OVERDUE_S = 30.0


class Outpost:
    def __init__(self, spawner: Spawner, private: Path, public: Path, keys: list[str]) -> None:
        self.shelf = Shelf(private, public)
        self._spawner = spawner
        self._private = private
        self._runtimes = runtimes.Runtimes(spawner)
        self._confinement = Confinement(public, spawner.temp_root)
        self._confinement.hide(keys)
        # Slurm and Kubernetes name a job's GPUs in this variable.
        named = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = None if named is None else tuple(filter(None, named.split(",")))
        self._topology = with_gpus(read_topology(), gpus)
        self.claims = WorkerClaims(self._topology)

    def methods(self, kept: ExitStack) -> Methods:
        """What a replicate leaves stays until `kept` ends."""
        methods = Methods()
        methods.add(Enlist, self._enlist)
        methods.add_stream(Host, partial(self._host, kept))
        return methods

    async def _enlist(self, call: Enlist) -> Facilities:
        cores, python = self._topology.cores(Cores(smt=call.smt)), call.settings.remote_python
        return Facilities(
            host=socket.gethostname(),
            machine=machine_id(),
            cpu_model=cpu_model(),
            cores=[sorted(each.threads, key=each.cpu.__ne__) for each in cores],
            memory_bytes=self._topology.memory_bytes,
            gpus=list(self._topology.gpus),
            sandbox_gaps=sandbox_gaps(call.settings.sandbox) * call.settings.sandbox.enabled,
            has_python=not python or os.access(python, os.X_OK),
        )

    async def _host(self, kept: ExitStack, call: Host, emit: Emit) -> Hosted:
        if missing := [each for each in call.parcels if not self.shelf.path(each).exists()]:
            return Hosted(measurement=None, missing=missing)
        with ExitStack() as held:
            for parcel in call.parcels:
                held.enter_context(self.shelf.using(parcel))
            lent = call.terms.lent and call.terms.lent.model_copy(update={"cgroup": None})
            if not (on := lent or self.claims.lease(call.terms, held)):
                return Hosted(measurement=None)
            place = Place(machine=machine_id(), host=socket.gethostname(), cores=on.cores)
            await emit(place.model_dump())
            folder = Path(tempfile.mkdtemp(dir=self._private), "run")
            kept.callback(folders.remove, folder.parent)
            site = await run_sync(self._lay_out, call, folder)
            measurement = await self._measure(call, site, on)
        left_in = Workspace(folder).replicate(
            call.search, call.candidate, call.trial, call.split, call.seed
        )
        return Hosted(measurement=measurement, folder=str(left_in))

    def _lay_out(self, call: Host, folder: Path) -> Site:
        """Make as much of the run's folder as this replicate needs, and return its site here."""
        site, workspace = call.site, Workspace(folder)
        (candidate := workspace.candidate(call.search, call.candidate)).mkdir(parents=True)
        code.write_code(candidate, {n: base64.b64decode(text) for n, text in call.code.items()})
        public, *sealed = call.parcels
        for name in LINKS:
            (folder / name).symlink_to(self.shelf.path(public) / name)
        for parcel in sealed:
            (folder / parcel.place).parent.mkdir(exist_ok=True)
            (folder / parcel.place).symlink_to(self.shelf.path(parcel))

        settings, named = site.settings, site.settings.remote_python
        sandbox = settings.sandbox
        # This is how sealed snapshots reach the files that they share with the public one.
        by_link = self._private / PUBLIC_SHELF / public.digest
        local = {
            "paths": settings.paths.model_copy(update={"runtime_python": named}),
            "sandbox": sandbox.model_copy(
                update={
                    "read": [*sandbox.read, str(self.shelf.path(public)), str(by_link)],
                    "deny_read": [*sandbox.deny_read, *call.hidden],
                }
            ),
        }
        python = named or runtimes.interpreter_for(site.problem, workspace, "/", os.environ)
        here = {"folder": str(folder), "python": python}
        return site.model_copy(update=here | {"settings": settings.model_copy(update=local)})

    async def _measure(self, call: Host, site: Site, on: Pinned) -> Measurement:
        if not runtimes.is_ready(site.python):
            try:
                build = BuildRuntime(site=site, on=on)
                environment = {**os.environ, EXTRAS: call.environment[EXTRAS]}
                await self._runtimes.build(build, environment, _ignore)
            except FailedPrecondition as failure:
                cause = str(failure).replace("paths.runtime_python", "cluster.python")
                raise FailedPrecondition(cause) from None
        step = Replicate(**call.essentials(), on=on).model_copy(update={"site": site})
        with anyio.move_on_after(step.longest_s + _OVERDUE_S):
            measuring = Measuring(step, _at_home(call.environment), self._confinement)
            return await measuring.measure(self._spawner)
        raise Unavailable("A step outlasted its time limit, because its supervisor hung.")


def _at_home(submitted: dict[str, str]) -> dict[str, str]:
    own = {name: os.environ[name] for name in _THE_WORKERS if name in os.environ}
    for name in _SEARCH_PATHS:
        if both := ":".join(filter(None, (submitted.get(name), os.environ.get(name)))):
            own[name] = both
    return submitted | own


async def _ignore(_line: object) -> None:
    """A build that fails says its last lines in the error."""
