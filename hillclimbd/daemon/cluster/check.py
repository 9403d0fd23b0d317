"""Checks at submit that a cluster is reachable and has a worker that fits the run."""

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument
from hillclimb_client.protocol.wording import count, size
from hillclimbd.daemon.cluster.worker_pool import WorkerPool
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.daemon.services import Services
from hillclimbd.model.cluster import ClusterState, DescribeCluster
from hillclimbd.model.run import User
from hillclimbd.model.settings import Cluster, Needs, RunSettings


async def check_cluster(
    services: Services,
    user: User,
    project: str,
    settings: RunSettings,
    needs: Needs,
    environment: dict[str, str],
) -> tuple[int, list[str]]:
    """Return how many replicates it holds at once, and warnings."""
    scheduler, cluster = services.scheduler, settings.cluster
    smt = services.settings.cores.smt
    step = DescribeCluster(project=project, settings=settings, environment=environment, smt=smt)
    state = await services.runners.call(user.uid, step)
    if state.faults:
        first, *others = state.faults
        more = f" {count(len(others), 'other worker')} cannot be used either." if others else ""
        raise FailedPrecondition(first + more)
    if not state.workers:
        raise FailedPrecondition(why_no_room(cluster, state, needs))
    fits_here = not scheduler.allocator.why_impossible(user.name, needs)
    if not WorkerPool.of(state, needs, (), may_borrow=False).capacity:
        raise InvalidArgument(why_no_room(cluster, state, needs))
    pool = WorkerPool.of(state, needs, leased_here(scheduler), fits_here and cluster.use == "only")
    warnings = [f"On {each.host}: {gap}" for each in pool.workers for gap in each.sandbox_gaps]
    if not pool.capacity:
        if not fits_here:
            raise InvalidArgument(why_no_room(cluster, state, needs))
        warnings.append(why_no_room(cluster, state, needs))
    return pool.capacity, list(dict.fromkeys(warnings))


def leased_here(scheduler: Scheduler) -> set[int]:
    return {cpu for core in scheduler.allocator.ledger.cores.values() for cpu in core.threads}


def why_no_room(
    cluster: Cluster, state: ClusterState, needs: Needs, cpu_model: str | None = None
) -> str:
    subject = f"The cluster at {cluster.address}"
    if not state.workers:
        remedy = f"Start one with `dask worker {cluster.address}`."
        return f"{subject} has no worker to use. {next(iter(state.faults), remedy)}"
    workers = [each for each in state.workers if cpu_model in (None, each.cpu_model)]
    if not workers:
        return (
            f"{subject} has no worker with the run's CPU model, {cpu_model}. Start one, or set"
            " cluster.one_cpu_model=false."
        )
    if WorkerPool.of(state, needs, (), False, cpu_model).capacity:
        return (
            f"{subject} adds no cores: its workers run on those that this daemon leases. Start"
            " workers on other hosts, or set cluster.use=only."
        )
    largest = max(workers, key=lambda each: (len(each.cores), each.memory_bytes))
    has = Needs(len(largest.cores), largest.memory_bytes, len(largest.gpus))
    return (
        f"{subject} has no worker with {_amounts(needs, needs)}: the largest has"
        f" {_amounts(has, needs)}. Ask for less with --solution-cpus, or start larger workers."
    )


def _amounts(shown: Needs, asked: Needs) -> str:
    parts = [count(shown.cores, "core")]
    parts += [f"{size(shown.memory_bytes)} of memory"] if asked.memory_bytes else []
    parts += [count(shown.gpus, "GPU")] if asked.gpus else []
    return " and ".join(parts)
