"""The memory and the GPUs that leases reserve beside their cores."""

from collections.abc import Iterable

from hillclimb_client.errors import InvalidArgument
from hillclimb_client.wording import size
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs
from hillclimbd.scheduler.fair_queue import Request
from hillclimbd.scheduler.topology import Topology

# The rest is for the system, the agents and work that reserves nothing.
_USUAL_SHARE = 0.9


class Stock:
    def __init__(
        self, topology: Topology, settings: MachineSettings, leases: Iterable[Request] = ()
    ) -> None:
        """`leases` carries over the live leases of a stock with other settings."""
        self.memory_bytes = settings.memory.limit or int(topology.memory_bytes * _USUAL_SHARE)
        if self.memory_bytes > topology.memory_bytes:
            raise InvalidArgument(
                f"memory.limit is {size(self.memory_bytes)}, but the daemon has only"
                f" {size(topology.memory_bytes)}. Lower it."
            )
        stated = settings.gpus.devices
        self.gpus = tuple(dict.fromkeys(topology.gpus if stated is None else stated))
        self.reserved_bytes = 0
        self._leased: set[str] = set()
        for lease in leases:
            self.hold(lease)

    @property
    def free_bytes(self) -> int:
        return max(self.memory_bytes - self.reserved_bytes, 0)

    @property
    def free_gpus(self) -> list[str]:
        return [gpu for gpu in self.gpus if gpu not in self._leased]

    def largest_share(self, needs: Needs) -> float:
        return max(
            needs.memory_bytes / (self.memory_bytes or 1), needs.gpus / (len(self.gpus) or 1)
        )

    def take(self, lease: Request) -> None:
        lease.gpus = tuple(self.free_gpus[: lease.needs.gpus])
        self.hold(lease)

    def give_back(self, lease: Request) -> None:
        self.reserved_bytes -= lease.needs.memory_bytes
        self._leased.difference_update(lease.gpus)

    def hold(self, lease: Request) -> None:
        self.reserved_bytes += lease.needs.memory_bytes
        self._leased.update(lease.gpus)
