from hillclimbd.daemon.cluster.worker_pool import WorkerPool
from hillclimbd.model.cluster import ClusterState, Worker
from hillclimbd.model.settings import Needs

GIB = 2**30


def worker(machine, cpus, threads=64, cpu_model="usual", gpus=()):
    return Worker(
        address=f"tcp://{machine}:{min(cpus)}",
        host=machine,
        machine=machine,
        cpu_model=cpu_model,
        cores=[[cpu, cpu + 100] for cpu in cpus],
        memory_bytes=16 * GIB,
        gpus=list(gpus),
        threads=threads,
        sandbox_gaps=[],
        has_python=True,
    )


def pool(*workers, needs=(), leased_here=(), may_borrow=False, cpu_model=None):
    cluster_state = ClusterState(machine="here", workers=list(workers), faults=[])
    return WorkerPool.of(cluster_state, Needs(*needs), leased_here, may_borrow, cpu_model)


def test_workers_on_one_host_count_each_core_once():
    assert pool(worker("a", range(8)), worker("a", range(8))).capacity == 8
    assert pool(worker("a", range(8)), worker("a", range(8, 16))).capacity == 16
    assert pool(worker("a", range(8)), worker("b", range(8))).capacity == 16


def test_a_replicate_has_to_fit_within_one_worker():
    halves = worker("a", range(3)), worker("a", range(3, 6))
    assert pool(*halves, needs=[2]).capacity == 2
    assert pool(*halves, needs=[4]) == WorkerPool([], 0)


def test_threads_memory_gpus_and_isolation_each_limit_a_host():
    assert pool(worker("a", range(8), threads=3)).capacity == 3
    assert pool(worker("a", range(8)), needs=[1, 6 * GIB]).capacity == 2
    assert pool(worker("a", range(8), gpus="01"), worker("b", [0]), needs=[1, 0, 1]).capacity == 2
    assert pool(worker("a", range(8)), worker("b", [0]), needs=[1, 0, 0, True]).capacity == 2


def test_a_worker_on_this_machine_keeps_off_the_daemons_cores_or_borrows_them():
    neighbour = worker("here", range(4), threads=2)
    assert pool(neighbour, leased_here={0, 101, 2}).workers[0].cores == [[3, 103]]
    assert pool(neighbour, leased_here=range(4)).capacity == 0
    assert pool(neighbour, leased_here=range(4), may_borrow=True) == WorkerPool(
        [neighbour], 2, True
    )
    other = worker("a", range(4))
    assert pool(neighbour, other, leased_here=range(4), may_borrow=True) == WorkerPool([other], 4)


def test_one_cpu_model_is_that_with_the_most_cores():
    many = [worker("a", range(4), cpu_model="old") for _ in range(3)]
    workers = *many, worker("b", range(6), cpu_model="new")
    assert pool(*workers).commonest_cpu_model() == "new"
    assert pool(*workers, cpu_model="old").capacity == 4
