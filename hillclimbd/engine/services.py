"""What every run shares, and how a fault in it is met."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
import structlog

from hillclimb_client.errors import FailedPrecondition, HillclimbError
from hillclimbd.host.load import LoadWatch
from hillclimbd.host.runners import Runners
from hillclimbd.model.status import Tried
from hillclimbd.scheduler.run_limit import RunLimit
from hillclimbd.scheduler.service import Scheduler
from hillclimbd.scheduler.throttle import Throttle

T = TypeVar("T")

_RETRY_DELAYS_S = (0.2, 1.0, 3.0)

log = structlog.get_logger()


@dataclass(frozen=True)
class Services:
    scheduler: Scheduler
    runners: Runners
    run_limit: RunLimit
    load: LoadWatch
    socket: str
    # By user and credential.
    throttles: dict[tuple[int, str], Throttle] = field(
        default_factory=lambda: defaultdict(Throttle)
    )
    # By user and the token of an agent call in progress.
    tries: dict[tuple[int, str], Callable[[], Awaitable[Tried]]] = field(default_factory=dict)


async def with_retries(action: Callable[[], Awaitable[T]]) -> T:
    """Try again after a fault of ours, unless it is one that waiting cannot mend."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            return await action()
        except FailedPrecondition:
            raise
        except HillclimbError as fault:
            log.warning("retrying", fault=str(fault))
        await anyio.sleep(delay_s)
    return await action()
