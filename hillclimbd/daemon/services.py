"""The machine-wide objects that all runs use, and how steps are sent and retried."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio
import structlog

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimbd.daemon.cluster.queue import ClusterQueue
from hillclimbd.daemon.host.load import LoadWatch
from hillclimbd.daemon.host.runners import Runners
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.run_limit import RunLimit
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.daemon.scheduler.throttle import Throttle
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.rpc_calls import Call, Reply
from hillclimbd.model.run import User
from hillclimbd.model.status import Tried
from hillclimbd.model.steps import Pinned
from hillclimbd.system.machine_identity import cpu_model

T = TypeVar("T")
OnItem = Callable[[Any], None] | None

_RETRY_DELAYS_S = (0.2, 1.0, 3.0)

log = structlog.get_logger()


@dataclass(frozen=True)
class Services:
    scheduler: Scheduler
    runners: Runners
    run_limit: RunLimit
    load: LoadWatch
    socket: str
    cpu_model: str = field(default_factory=cpu_model)
    # By user and address.
    clusters: dict[tuple[str, str], ClusterQueue] = field(default_factory=dict)
    # By user and credential.
    throttles: dict[tuple[int, str], Throttle] = field(
        default_factory=lambda: defaultdict(Throttle)
    )
    # By user and the token of an agent call in progress.
    tries: dict[tuple[int, str], Callable[[], Awaitable[Tried]]] = field(default_factory=dict)

    @property
    def settings(self) -> MachineSettings:
        """A reload replaces them."""
        return self.scheduler.allocator.settings


async def with_retries(action: Callable[[], Awaitable[T]]) -> T:
    """Try again after a fault of ours, unless it is one that waiting cannot fix."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            return await action()
        except FailedPrecondition:
            raise
        except HillclimbError as fault:
            log.warning("retrying", fault=str(fault))
        await anyio.sleep(delay_s)
    return await action()


@dataclass(frozen=True)
class StepSender:
    """Sends steps to a user's runner, for a run or for one of its searches."""

    services: Services
    user: User
    run_id: str
    search: str = ""

    @classmethod
    def for_command(cls, services: Services, user: User, command: str) -> "StepSender":
        """All of a user's calls of a command are one share, so many cannot crowd out a run."""
        return cls(services, user, command, command)

    @property
    def owner(self) -> Owner:
        """The share in whose name the steps queue."""
        return Owner(self.user.name, self.run_id, self.search)

    async def send(self, step: Call[Reply], on_item: OnItem = None) -> Reply:
        return await self.services.runners.call(self.user.uid, step, on_item)

    async def send_with_retries(self, step: Call[Reply]) -> Reply:
        return await with_retries(lambda: self.send(step))

    async def run_chore(
        self, purpose: str, step_on: Callable[[Pinned], Call[Reply]], on_item: OnItem = None
    ) -> Reply:
        """Have a step that is neither an agent nor a verifier run on the agents' floor."""

        async def run() -> Reply:
            with self.services.scheduler.chore(self.owner, purpose) as chore:
                return await self.send(step_on(await chore.granted()), on_item)

        return await with_retries(run)
