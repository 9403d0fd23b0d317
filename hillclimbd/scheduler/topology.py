"""A machine's shape as a value, and the cores that the settings make of it."""

import math
from dataclasses import dataclass

from hillclimb_client.errors import InvalidArgument
from hillclimbd.model.base import format_cpu_list
from hillclimbd.model.machine import Cores


@dataclass(frozen=True)
class Core:
    """`cpu` goes into the mask. All of `threads` are kept from other leases."""

    cpu: int
    threads: tuple[int, ...]
    node: int = 0
    # 0 is the fastest class of core.
    speed_class: int = 0


@dataclass(frozen=True)
class Topology:
    # One for each hardware thread in the daemon's affinity mask, with its siblings in `threads`.
    cpus: tuple[Core, ...]
    # In CPUs, from the daemon's cgroup.
    quota: float | None = None
    memory_bytes: int = 0
    gpus: tuple[str, ...] = ()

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
        if strangers := set(settings.allowed) - ours:
            raise InvalidArgument(
                f"cores.allowed names CPU {format_cpu_list(strangers)}, which the daemon cannot"
                f" use. Choose among {format_cpu_list(ours)}."
            )
        return [each for each in self.cpus if each.cpu in settings.allowed]

    def _within_quota(self, cores: list[Core]) -> list[Core]:
        # Leasing more than the quota would have the kernel throttle every verifier.
        return cores if self.quota is None else cores[: max(math.floor(self.quota), 1)]
