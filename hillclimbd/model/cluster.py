"""The steps that reach a Dask cluster, and the calls that a worker makes of its outpost."""

from pydantic import Field

from hillclimbd.model.base import Model
from hillclimbd.model.calls import Call, Done, Environment
from hillclimbd.model.machine import Smt
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.settings import Needs, RunSettings
from hillclimbd.model.site_text import CarriedSite
from hillclimbd.model.steps import Assignment, Pinned


class Facilities(Model):
    """What one worker can offer."""

    host: str
    # Tells hosts apart, which their names may not.
    machine: str
    cpu_model: str
    # The hardware threads of each core, the one that goes into a mask first.
    cores: list[list[int]]
    memory_bytes: int
    gpus: list[str]
    sandbox_gaps: list[str]
    has_python: bool


class Worker(Facilities):
    address: str
    # How many tasks Dask gives it at once.
    threads: int = Field(ge=1)


class Survey(Model):
    # The workstation's.
    machine: str
    workers: list[Worker]
    # What is wrong with each of the workers that cannot be used.
    faults: list[str]


class SurveyCluster(Call[Survey]):
    method = "survey_cluster"
    project: str
    settings: RunSettings
    environment: Environment
    smt: Smt


class JoinCluster(Call[Done]):
    """Stay connected for a run, and stream a `Survey` whenever it changes. This ends by failing."""

    method = "join_cluster"
    site: CarriedSite
    smt: Smt


class Terms(Model):
    """How a worker is to choose a replicate's cores."""

    needs: Needs
    smt: Smt
    pin: bool
    # The daemon leases these CPUs of this machine, so a worker there keeps off them.
    machine: str
    shunned: list[int]
    # Or else it gets some of them from the daemon.
    lent: Pinned | None = None


class Place(Model):
    machine: str
    host: str
    cores: list[int]


class Visited(Model):
    # None if there is no room after all: others hold the cores, or the cluster is gone.
    measurement: Measurement | None


class RemoteReplicate(Assignment, Call[Visited]):
    """Have one of these workers run a replicate. Streams its `Place` each time that it starts."""

    method = "remote_replicate"
    workers: list[str]
    terms: Terms


class Enlist(Call[Facilities]):
    method = "enlist"
    settings: RunSettings
    smt: Smt


class Parcel(Model):
    """One view of a run's snapshot, which is named by its content."""

    digest: str = Field(pattern="^[0-9a-f]{64}$")
    # Where it belongs in a run's folder. Only the public one has no place of its own.
    place: str


class Hosted(Visited):
    # What the worker has to be sent first.
    missing: list[Parcel] = Field(default_factory=list)
    # Where the replicate's files are, until the connection closes.
    folder: str | None = None


class Host(Assignment, Call[Hosted]):
    """Run a replicate on a worker. Streams its `Place` as it starts."""

    method = "host"
    terms: Terms
    parcels: list[Parcel]
    # The candidate's files, in base64.
    code: dict[str, str]
    # What the workstation hides from steps, for a worker that sees its files.
    hidden: list[str]
    environment: Environment
