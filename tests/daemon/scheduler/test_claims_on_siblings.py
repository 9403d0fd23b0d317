"""Claims on a simulated machine with SMT, which the real one may lack."""

import uuid
from contextlib import ExitStack, closing

import pytest
from machines import machine

from hillclimbd.daemon.scheduler.claims import Claims
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs

OWNER = Owner("a", "r", "s")


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [
        ("isolate", "isolate", True),
        ("isolate", "share", True),
        ("share", "isolate", True),
        ("share", "share", False),
    ],
)
async def test_siblings_are_shared_only_if_both_daemons_allow_it(first, second, waits):
    topology, group = machine(1, threads=2), uuid.uuid4().hex
    with ExitStack() as stack:

        def scheduler(cpu, smt):
            stated = {"cores": {"allowed": [cpu], "smt": smt}, "claims": {"group": group}}
            settings = MachineSettings.model_validate(stated)
            claims = stack.enter_context(closing(Claims(topology, settings.claims)))
            return Scheduler(topology, settings, claims)

        holder, waiter = scheduler(0, first), scheduler(1, second)
        with holder.lease(OWNER, Needs(), "first") as held:
            assert held.answer
            ticket = stack.enter_context(waiter.lease(OWNER, Needs(), "second"))
            assert (ticket.answer is None) == waits
        waiter.dispatch()
        assert ticket.answer.cores == [1]
