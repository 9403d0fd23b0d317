"""The steps that reach a Dask cluster, and a Dask worker's calls to our process beside it."""

from pydantic import Field

from hillclimbd.model.base import Model
from hillclimbd.model.machine import Smt
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.rpc_calls import Environment
from hillclimbd.model.settings import Needs, RunSettings, StoredSettings
from hillclimbd.model.steps import Assignment, InRun, Pinned, Step


class WorkerResources(Model):
    """What one worker can offer."""

    host: str
    # Unique, which a host's name may not be.
    machine: str
    cpu_model: str
    # The hardware threads of each core, the one that goes into a mask first.
    cores: list[list[int]]
    memory_bytes: int
    gpus: list[str]
    sandbox_gaps: list[str]
    has_python: bool


class Worker(WorkerResources):
    address: str
    # How many tasks Dask gives it at once.
    threads: int = Field(ge=1)


class ClusterState(Model):
    # The workstation's machine id.
    machine: str
    workers: list[Worker]
    # What is wrong with each of the workers that cannot be used.
    faults: list[str]


class DescribeCluster(Step[ClusterState]):
    project: str
    settings: RunSettings
    environment: Environment
    smt: Smt


class JoinCluster(InRun, Step[None]):
    """Stay connected for a run and stream each new `ClusterState`, until the connection fails."""

    smt: Smt


class LeaseTerms(Model):
    """How a worker is to choose a replicate's cores."""

    needs: Needs
    smt: Smt
    pin: bool
    # The daemon leases these CPUs of this machine, so a worker there must not use them.
    machine: str
    daemon_cpus: list[int]
    # Set if the daemon has leased some of those for this replicate.
    daemon_lease: Pinned | None = None


class Placement(Model):
    machine: str
    host: str
    cores: list[int]


class RemoteReplicate(Assignment, Step[Measurement | None]):
    """Run a replicate on one of these workers. Streams its `Placement` each time it starts.

    Return None if there is no room after all: others hold the cores, or the cluster is gone.
    """

    workers: list[str]
    terms: LeaseTerms


class DescribeWorker(Step[WorkerResources]):
    settings: StoredSettings
    smt: Smt


class SnapshotId(Model):
    """One view of a run's snapshot, which is named by its content."""

    digest: str = Field(pattern="^[0-9a-f]{64}$")
    # Where it belongs in a run's folder. Empty for the public view.
    place: str


class WorkerResult(Model):
    measurement: Measurement | None
    # The snapshots that must be sent to the worker first.
    missing: list[SnapshotId] = Field(default_factory=list)
    # Where the replicate's files are, until the connection closes.
    folder: str | None = None


class RunOnWorker(Assignment, Step[WorkerResult]):
    """Run a replicate on a worker. Streams its `Placement` as it starts."""

    terms: LeaseTerms
    snapshots: list[SnapshotId]
    # The candidate's files, in base64.
    code: dict[str, str]
    # What the workstation hides from steps, for a worker that sees its files.
    hidden: list[str]
    environment: Environment
