"""The memory and the GPUs that leases reserve beside their cores."""

from collections.abc import Iterable, Sequence

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.wording import size
from hillclimbd.daemon.scheduler.fair_queue import Request
from hillclimbd.daemon.scheduler.topology import Resources, Topology
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs

# The rest is for the system, the agents and work that reserves nothing.
_USUAL_SHARE = 0.9


class MemoryAndGpus:
    def __init__(
        self, topology: Topology, settings: MachineSettings, leases: Iterable[Request] = ()
    ) -> None:
        """`leases` carries over the live leases from before the settings changed."""
        self.memory_bytes = settings.memory.limit or int(topology.memory_bytes * _USUAL_SHARE)
        if self.memory_bytes > topology.memory_bytes:
            raise InvalidArgument(
                f"memory.limit is {size(self.memory_bytes)}, but the daemon has only"
                f" {size(topology.memory_bytes)}. Lower it."
            )
        self.gpus = topology.gpus
        self.reserved_bytes = 0
        self._gpu_id = topology.gpu_id
        self._leased: set[str] = set()
        for lease in leases:
            self.hold(lease)

    @property
    def free_bytes(self) -> int:
        return max(self.memory_bytes - self.reserved_bytes, 0)

    @property
    def free_gpus(self) -> list[str]:
        leased = self.ids_of(self._leased)
        return [gpu for gpu in self.gpus if self._gpu_id(gpu) not in leased]

    def usable_gpus(self, needs: Needs) -> Sequence[str]:
        if needs.visible_gpus is None:
            return self.gpus
        visible = self.ids_of(needs.visible_gpus)
        return [gpu for gpu in self.gpus if self._gpu_id(gpu) in visible]

    def usable_ids(self, needs: Needs) -> Resources:
        return self.ids_of(self.usable_gpus(needs))

    def ids_of(self, gpus: Iterable[str]) -> Resources:
        return frozenset(map(self._gpu_id, gpus))

    def largest_share(self, needs: Needs) -> float:
        return max(
            needs.memory_bytes / (self.memory_bytes or 1), needs.gpus / (len(self.gpus) or 1)
        )

    def give_back(self, lease: Request) -> None:
        self.reserved_bytes -= lease.needs.memory_bytes
        self._leased.difference_update(lease.gpus)

    def hold(self, lease: Request) -> None:
        self.reserved_bytes += lease.needs.memory_bytes
        self._leased.update(lease.gpus)
