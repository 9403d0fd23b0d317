"""Room is kept for a run with short verifiers while it is between two of them."""

import threading

import anyio
from harness import COUNTING_AGENT, ECHO_VERIFIER, PATIENCE_S, needs_two_cpus
from machines import machine
from scripted_model import Say

from hillclimbd.daemon.scheduler import fair_queue
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs


@needs_two_cpus
def test_a_quick_run_finds_a_core_after_its_call(lab, model):
    replying, verifying = threading.Event(), lab.checkpoint()
    model.script = lambda request: replying.wait(PATIENCE_S) and Say("```python\n1\n```")
    lab.problem(evaluation={"confirm_replicates": 0})
    lab.problem(f"{verifying.hold()}; {ECHO_VERIFIER}", name="slow", replicates=2)
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1", "concurrency": 1}
    quick = lab.submit(None, 1, direct | {"price": {"input": 1, "output": 2}})
    lab.await_event(quick, "opened", candidate="c001")

    slow = lab.submit(COUNTING_AGENT, problem="slow")
    verifying.reached()
    lab.await_wait(slow, "room_kept")
    replying.set()
    assert lab.finish(quick)["best"]["score"] == 1
    verifying.reached()  # With the quick run gone, the slow one gets the other core too.


async def test_the_room_is_given_up_if_the_quick_run_stays_away(monkeypatch):
    monkeypatch.setattr(fair_queue, "_UNKNOWN_TURN_S", 0.5)
    scheduler, slow = Scheduler(machine(2), MachineSettings()), Owner("a", "slow", "s")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(scheduler.release_kept_room)
        with (
            scheduler.expecting(Owner("a", "quick", "s"), Needs()),
            scheduler.lease(slow, Needs(), "first"),
            scheduler.lease(slow, Needs(), "second") as second,
            anyio.fail_after(PATIENCE_S),
        ):
            assert scheduler.waiting()[second][0].code == "room_kept"
            await second.granted()
        tasks.cancel_scope.cancel()
