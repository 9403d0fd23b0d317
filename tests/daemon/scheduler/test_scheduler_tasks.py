"""Slots and leases as context managers."""

import anyio
import pytest
from machines import machine

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.forecast import Forecast
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Concurrency, Needs

OWNER = Owner("a", "r", "s")


@pytest.mark.parametrize("turns", range(12))
async def test_cancelling_at_any_point_frees_everything(turns):
    scheduler = Scheduler(machine(2), MachineSettings())

    async def job(width):
        with scheduler.slot(OWNER, "agent") as slot:
            await slot.granted()
            await anyio.lowlevel.checkpoint()
        with scheduler.lease(OWNER, Needs(width), "verifier") as lease:
            await lease.granted()
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        for width in 1, 2, 1, 2:
            tasks.start_soon(job, width)
        for _ in range(turns):
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()

    assert scheduler.tickets == {}
    assert scheduler.allocator.ledger.free == {0, 1}


async def test_a_reload_refuses_the_waiters_that_can_no_longer_fit():
    scheduler = Scheduler(machine(2), MachineSettings())
    with (
        scheduler.lease(OWNER, Needs(1), "narrow"),
        scheduler.lease(OWNER, Needs(2), "wide") as wide,
    ):
        capped = MachineSettings.model_validate({"users": {"a": {"max_cores": 1}}})
        scheduler.configure(machine(2), capped)
        with pytest.raises(FailedPrecondition, match=r"users\.a\.max_cores\b.* 1\b"):
            await wide.granted()
    assert scheduler.tickets == {}


@pytest.mark.parametrize(
    ("asked", "replicates", "expected"),
    [
        ({"parallel_searches": 2, "parallel_agents": 3}, 1, None),
        ({"parallel_agents": 2, "parallel_replicates": 1}, 9, None),
        ({"parallel_agents": 7}, 1, "= 7 cores"),
        ({"parallel_agents": 2, "solution_cpus": 2}, 3, "× 3 replicates × 2 CPUs = 12 cores"),
        ({"parallel_agents": 4, "parallel_replicates": 2}, 5, "6 verifiers will run at once"),
        ({"solution_cpus": 8}, 1, "1 verifier will take turns with 1 agent"),
    ],
)
def test_the_warning_comes_when_a_run_asks_for_more_than_lies_beside_the_floor(
    asked, replicates, expected
):
    allocator = Scheduler(machine(8), MachineSettings()).allocator
    warning = Forecast(allocator, "a", Concurrency(**asked), replicates).warning()
    assert expected in warning if expected else warning is None
