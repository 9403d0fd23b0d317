"""The ledger of cores: which are free, and which of them a lease should get."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence, Set

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.daemon.scheduler.topology import Core, Resources, Topology, threads_of
from hillclimbd.model.machine import Cores
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Pinned

# From the tightest grouping to the loosest: a lease comes from the first that can hold it.
_GROUPINGS: tuple[Callable[[Core], Hashable], ...] = (
    lambda core: (core.speed_class, core.node),
    lambda core: core.speed_class,
    lambda core: core.node,
    lambda core: None,
)


class Ledger:
    """Cores are named by their `cpu` number. A lease is a tuple of cores, released together."""

    def __init__(self, topology: Topology, settings: Cores, leased: Iterable[Core] = ()) -> None:
        """`leased` carries over the live leases of a ledger with other settings."""
        self.cores = {core.cpu: core for core in topology.cores(settings)}
        self.floor_size = settings.agent_floor or min(max(len(self.cores) // 4, 1), 8)
        if self.floor_size > len(self.cores):
            raise InvalidArgument(
                f"cores.agent_floor is {self.floor_size}, but the daemon has only"
                f" {len(self.cores)} to lease. Lower it."
            )
        self._all = frozenset(self.cores)
        self._classes = [self._all] if settings.mix_classes else self._by_class()
        slower = self._all - self._classes[0]
        self.floor_choice = slower if len(slower) >= self.floor_size else self._all
        self._core_of_thread = {t: core for core in self.cores.values() for t in core.threads}
        self._held_threads = {thread for core in leased for thread in core.threads}
        self.free = {cpu for cpu, core in self.cores.items() if self._is_free(core)}
        # The cores that outside processes keep busy.
        self.busy: set[int] = set()

    def choice(self, width: int) -> frozenset[int]:
        """Return the cores that leases of this width use: one class, so that scores compare."""
        return next((cores for cores in self._classes if len(cores) >= width), self._all)

    def cores_with(self, resources: Resources) -> set[int]:
        """Return the cores of which any thread is among these."""
        threads = (each for each in resources if isinstance(each, int))
        return {core.cpu for each in threads if (core := self._core_of_thread.get(each))}

    def threads_of(self, cores: Iterable[int]) -> Resources:
        return threads_of(self.cores[cpu] for cpu in cores)

    def take(self, width: int, among: Set[int], for_floor: bool = False) -> tuple[Core, ...]:
        """Lease `width` of the cores in `among`, which must be free and enough."""
        # The floor leaves the quiet cores to the verifiers.
        avoided = among - self.busy if for_floor else among & self.busy
        group = self._tightest_group(width, [self.cores[cpu] for cpu in among], avoided)
        on_node = Counter(core.node for core in group)
        group.sort(
            key=lambda c: (c.speed_class, -on_node[c.node], c.node, c.cpu in avoided, -c.cpu)
        )
        lease = tuple(sorted(group[:width], key=lambda core: core.cpu))
        self.hold(lease)
        return lease

    def hold(self, lease: Iterable[Core]) -> None:
        """Mark these cores as leased. They may come from a ledger with other settings."""
        for thread in (thread for core in lease for thread in core.threads):
            self._held_threads.add(thread)
            if core := self._core_of_thread.get(thread):
                self.free.discard(core.cpu)

    def give_back(self, lease: Iterable[Core]) -> None:
        threads = [thread for core in lease for thread in core.threads]
        self._held_threads.difference_update(threads)
        for thread in threads:
            if (core := self._core_of_thread.get(thread)) and self._is_free(core):
                self.free.add(core.cpu)

    def _is_free(self, core: Core) -> bool:
        return self._held_threads.isdisjoint(core.threads)

    def _by_class(self) -> list[frozenset[int]]:
        return [
            frozenset(cpu for cpu, core in self.cores.items() if core.speed_class == speed_class)
            for speed_class in sorted({core.speed_class for core in self.cores.values()})
        ]

    @staticmethod
    def _tightest_group(width: int, cores: list[Core], avoided: Set[int]) -> list[Core]:
        def preference(group: list[Core]) -> tuple[int, ...]:
            shortfall = max(width - sum(core.cpu not in avoided for core in group), 0)
            # The smallest that fits leaves the larger ones whole for wide leases.
            return min(core.speed_class for core in group), shortfall, len(group), group[0].node

        for grouping in _GROUPINGS:
            groups: dict[Hashable, list[Core]] = defaultdict(list)
            for core in cores:
                groups[grouping(core)].append(core)
            if fitting := [group for group in groups.values() if len(group) >= width]:
                return min(fitting, key=preference)
        raise ValueError(f"{len(cores)} cores cannot hold a lease of {width}")


def pinned_to(cores: Sequence[Core], pin: bool, needs: Needs, gpus: Iterable[str] | None) -> Pinned:
    """Return a grant in the form that steps take. `gpus` is None on a machine that leases none."""
    return Pinned(
        cores=sorted(core.cpu for core in cores),
        pin=pin,
        siblings=[thread for core in cores for thread in core.threads if thread != core.cpu],
        memory_bytes=needs.memory_bytes or None,
        gpus=None if gpus is None else list(gpus),
    )
