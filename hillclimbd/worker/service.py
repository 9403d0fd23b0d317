"""The calls that a worker process answers."""

import base64
import os
import socket
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import Unavailable
from hillclimbd.daemon.host.topology_reader import read_topology, with_gpus
from hillclimbd.model import cluster
from hillclimbd.model.cluster import Placement, RunOnWorker, WorkerResult
from hillclimbd.model.machine import Cores
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import BuildRuntime, Pinned, Replicate
from hillclimbd.model.visible_gpus import visible_gpus
from hillclimbd.rpc.link import Emit, Methods
from hillclimbd.runner.cluster.archives import PUBLIC_LINK
from hillclimbd.runner.confinement.rules import Confinement, sandbox_gaps
from hillclimbd.runner.environment.variables import EXTRAS
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.sandbox.spawner import Spawner
from hillclimbd.runner.steps.replicate import ReplicateStep
from hillclimbd.runner.workspace import runtimes
from hillclimbd.runner.workspace.file_tree import Blob, check_out
from hillclimbd.runner.workspace.run_folder import LINKS, Workspace
from hillclimbd.system.machine_identity import cpu_model, machine_id
from hillclimbd.worker.claims import WorkerClaims
from hillclimbd.worker.snapshot_cache import SnapshotCache

# The worker's values replace the submitter's for the first, and are appended for the second.
_HOST_VARIABLES = ("HOME", "USER", "LOGNAME", "HOSTNAME")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_OVERDUE_S = 30.0


class WorkerService:
    def __init__(self, spawner: Spawner, private: Path, public: Path, keys: list[str]) -> None:
        self.cache = SnapshotCache(private, public)
        self._spawner = spawner
        self._private = private
        self._runtimes = runtimes.Runtimes(spawner, "cluster.python")
        self._confinement = Confinement(public, spawner.temp_root)
        self._confinement.hide(keys)
        # Slurm and Kubernetes name a job's GPUs in this variable.
        self._topology = with_gpus(read_topology(), visible_gpus(os.environ))
        self.claims = WorkerClaims(self._topology)

    def methods(self, kept: ExitStack) -> Methods:
        """A replicate's folder is removed when `kept` is closed."""
        methods = Methods()
        methods.add(cluster.DescribeWorker, self._describe_worker)
        methods.add_stream(RunOnWorker, partial(self._run_replicate, kept))
        return methods

    async def _describe_worker(self, call: cluster.DescribeWorker) -> cluster.WorkerResources:
        cores, python = self._topology.cores(Cores(smt=call.smt)), call.settings.remote_python
        return cluster.WorkerResources(
            host=socket.gethostname(),
            machine=machine_id(),
            cpu_model=cpu_model(),
            cores=[sorted(each.threads, key=each.cpu.__ne__) for each in cores],
            memory_bytes=self._topology.memory_bytes,
            gpus=list(self._topology.gpus),
            sandbox_gaps=sandbox_gaps(call.settings.sandbox) * call.settings.sandbox.enabled,
            has_python=not python or os.access(python, os.X_OK),
        )

    async def _run_replicate(self, kept: ExitStack, call: RunOnWorker, emit: Emit) -> WorkerResult:
        if missing := [each for each in call.snapshots if not self.cache.path(each).exists()]:
            return WorkerResult(measurement=None, missing=missing)
        with ExitStack() as held:
            for snapshot in call.snapshots:
                held.enter_context(self.cache.using(snapshot))
            daemon_lease = call.terms.daemon_lease and call.terms.daemon_lease.model_copy(
                update={"cgroup": None}
            )
            if not (on := daemon_lease or self.claims.lease(call.terms, held)):
                return WorkerResult(measurement=None)
            place = Placement(machine=machine_id(), host=socket.gethostname(), cores=on.cores)
            await emit(place.model_dump())
            folder = Path(tempfile.mkdtemp(dir=self._private), "run")
            kept.callback(folders.remove, folder.parent)
            context = await run_sync(self._lay_out, call, folder)
            measurement = await self._measure(call, context, on)
        left_in = Workspace(folder).replicate(
            call.search, call.candidate, call.trial, call.split, call.seed
        )
        return WorkerResult(measurement=measurement, folder=str(left_in))

    def _lay_out(self, call: RunOnWorker, folder: Path) -> RunContext:
        """Make as much of the run's folder as this replicate needs, and return its context here."""
        context, workspace = call.context, Workspace(folder)
        (candidate := workspace.candidate(call.search, call.candidate)).mkdir(parents=True)
        check_out({p: Blob.of(base64.b64decode(text)) for p, text in call.code.items()}, candidate)
        public, *sealed = call.snapshots
        for name in LINKS:
            (folder / name).symlink_to(self.cache.path(public) / name)
        for snapshot in sealed:
            (folder / snapshot.place).parent.mkdir(exist_ok=True)
            (folder / snapshot.place).symlink_to(self.cache.path(snapshot))

        settings, named = context.settings, context.settings.remote_python
        sandbox = settings.sandbox
        # This is how sealed snapshots reach the files that they share with the public one.
        by_link = self._private / PUBLIC_LINK / public.digest
        local = {
            "paths": settings.paths.model_copy(update={"runtime_python": named}),
            "sandbox": sandbox.model_copy(
                update={
                    "read": [*sandbox.read, str(self.cache.path(public)), str(by_link)],
                    "deny_read": [*sandbox.deny_read, *call.hidden],
                }
            ),
        }
        python = named or runtimes.interpreter_for(context.problem, workspace, "/", os.environ)
        here = {"folder": str(folder), "python": python}
        return context.model_copy(update=here | {"settings": settings.model_copy(update=local)})

    async def _measure(self, call: RunOnWorker, context: RunContext, on: Pinned) -> Measurement:
        if not runtimes.is_ready(context.python):
            build = BuildRuntime(context=context, on=on)
            environment = {**os.environ, EXTRAS: call.environment[EXTRAS]}
            await self._runtimes.build(build, environment, _ignore)
        step = Replicate(**call.essentials(), on=on).model_copy(update={"context": context})
        environment = _with_worker_variables(call.environment)
        with anyio.move_on_after(step.longest_s + _OVERDUE_S):
            return await ReplicateStep(step, environment, self._confinement).measure(self._spawner)
        raise Unavailable("A step outlasted its time limit, because its supervisor hung.")


def _with_worker_variables(submitted: dict[str, str]) -> dict[str, str]:
    own = {name: os.environ[name] for name in _HOST_VARIABLES if name in os.environ}
    for name in _SEARCH_PATHS:
        if both := ":".join(filter(None, (submitted.get(name), os.environ.get(name)))):
            own[name] = both
    return submitted | own


async def _ignore(_line: object) -> None:
    """A failed build has its last lines in the error."""
