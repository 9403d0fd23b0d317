"""A machine's CPUs, memory and GPUs, and which cores the settings allow to be leased."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.base import format_cpu_list
from hillclimbd.model.machine import Cores

# A hardware thread by its number, or a GPU by its `Topology.gpu_id`.
Resource = int | str
Resources = frozenset[Resource]


@dataclass(frozen=True)
class Core:
    """A step is pinned to `cpu`. No other lease gets any of `threads` meanwhile."""

    cpu: int
    threads: tuple[int, ...]
    node: int = 0
    # 0 is the fastest class of core.
    speed_class: int = 0


def threads_of(cores: Iterable[Core]) -> Resources:
    return frozenset(thread for core in cores for thread in core.threads)


@dataclass(frozen=True)
class Topology:
    # One for each hardware thread in the daemon's affinity mask, with its siblings in `threads`.
    cpus: tuple[Core, ...]
    # In CPUs, from the daemon's cgroup.
    quota: float | None = None
    memory_bytes: int = 0
    # Those to lease, each by its index or UUID.
    gpus: tuple[str, ...] = ()
    # By index, for all that nvidia-smi lists.
    gpu_uuids: Mapping[str, str] = field(default_factory=dict)
    # Of the whole machine, whatever the mask.
    cpu_count: int = 0

    @property
    def threads(self) -> Resources:
        """All of the machine's hardware threads."""
        return threads_of(self.cpus).union(range(self.cpu_count))

    def gpu_id(self, name: str) -> str:
        """Return the UUID of a GPU named by index or by the start of its UUID, if it is known."""
        if not name.startswith("GPU-"):
            return self.gpu_uuids.get(name, name)
        matches = [uuid for uuid in self.gpu_uuids.values() if uuid.startswith(name)]
        return matches[0] if len(matches) == 1 else name

    def usable_cpus(self, settings: Cores) -> int:
        return len(self._within_quota(self._allowed(settings)))

    def cores(self, settings: Cores) -> list[Core]:
        allowed = self._allowed(settings)
        if settings.smt == "share":
            cores = [Core(each.cpu, (each.cpu,), each.node, each.speed_class) for each in allowed]
        else:
            cores = list({each.threads: each for each in reversed(allowed)}.values())
        return self._within_quota(sorted(cores, key=lambda c: (c.speed_class, c.node, c.cpu)))

    def _allowed(self, settings: Cores) -> list[Core]:
        if settings.allowed is None:
            return list(self.cpus)
        ours = {each.cpu for each in self.cpus}
        if unusable := set(settings.allowed) - ours:
            raise InvalidArgument(
                f"cores.allowed names CPU {format_cpu_list(unusable)}, which the daemon cannot"
                f" use. Choose among {format_cpu_list(ours)}."
            )
        return [each for each in self.cpus if each.cpu in settings.allowed]

    def _within_quota(self, cores: list[Core]) -> list[Core]:
        # Leasing more than the quota would have the kernel throttle every verifier.
        return cores if self.quota is None else cores[: max(math.floor(self.quota), 1)]
