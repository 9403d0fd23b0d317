"""Which of a cluster's workers a run can use, and how many replicates they hold at once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hillclimbd.model.cluster import ClusterState, Worker
from hillclimbd.model.settings import Needs


class WorkerPool(NamedTuple):
    workers: list[Worker]
    capacity: int
    # The workers are on the daemon's own machine and cores, so each replicate needs a lease too.
    borrows: bool = False

    @classmethod
    def of(
        cls,
        state: ClusterState,
        needs: Needs,
        leased_here: Collection[int],
        may_borrow: bool,
        cpu_model: str | None = None,
    ) -> "WorkerPool":
        """`leased_here` holds the hardware threads of all the cores that the daemon leases."""
        alike = [each for each in state.workers if cpu_model in (None, each.cpu_model)]
        apart = [_apart(each, state, leased_here) for each in alike]
        if able := [each for each in apart if _room(each, needs)]:
            return cls(able, sum(_capacity(host, needs) for host in by_machine(able)))
        neighbours = [each for each in alike if may_borrow and each.machine == state.machine]
        return cls(neighbours, sum(each.threads for each in neighbours), bool(neighbours))

    def commonest_cpu_model(self) -> str | None:
        cores: Counter[str] = Counter()
        for host in map(merged, by_machine(self.workers)):
            cores[host.cpu_model] += len(host.cores)
        return max(sorted(cores), key=cores.__getitem__, default=None)


def by_machine(workers: Iterable[Worker]) -> list[list[Worker]]:
    hosts: dict[str, list[Worker]] = defaultdict(list)
    for worker in workers:
        hosts[worker.machine].append(worker)
    return list(hosts.values())


def merged(host: list[Worker]) -> Worker:
    """Workers on one host may have the same cores, or each its own."""
    cores = {min(core): core for worker in host for core in worker.cores}
    together = {
        "cores": [core for _, core in sorted(cores.items())],
        "gpus": sorted({gpu for worker in host for gpu in worker.gpus}),
        "threads": sum(worker.threads for worker in host),
    }
    return host[0].model_copy(update=together)


def _apart(worker: Worker, state: ClusterState, leased_here: Collection[int]) -> Worker:
    if worker.machine != state.machine:
        return worker
    own = [core for core in worker.cores if not any(cpu in leased_here for cpu in core)]
    return worker.model_copy(update={"cores": own})


def _capacity(host: list[Worker], needs: Needs) -> int:
    cores = len(merged(host).cores) // needs.cores
    return 1 if needs.alone else min(cores, sum(_room(worker, needs) for worker in host))


def _room(worker: Worker, needs: Needs) -> int:
    has = len(worker.cores), worker.memory_bytes, len(worker.gpus)
    wants = needs.cores, needs.memory_bytes, needs.gpus
    return min(worker.threads, *(a // b for a, b in zip(has, wants, strict=True) if b))
