"""Daemons on one machine take turns on its cores and GPUs."""

import itertools
import signal
import sys
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    ECHO_VERIFIER,
    PATIENCE_S,
    Lab,
    most_at_once,
    needs_two_cpus,
)
from workstation import workstation

pytestmark = needs_two_cpus

A_CORE = "a core that another daemon holds"
WIDE = {"concurrency.solution_cpus": 2}
SLOW_VERIFIER = f"sleep 0.05; {ECHO_VERIFIER}"


@pytest.fixture
def neighbour(tmp_path):
    """Makes labs, each with a daemon of its own, in one claim group."""
    group, names = uuid.uuid4().hex, itertools.count()
    with ExitStack() as labs:

        def make(**machine):
            lab = Lab(tmp_path / str(next(names)), claim_group=group)
            lab.configure(**machine)
            lab.problem()
            return labs.enter_context(closing(lab))

        yield make


@contextmanager
def holding(lab, *flags):
    """Keep an exec lease for the length of the block."""
    point = lab.checkpoint()
    with lab.start("exec", *flags, "sh", "-c", point.hold()) as command:
        point.reached()
        yield
        point.release()
        command.communicate(timeout=PATIENCE_S)


@contextmanager
def queued(lab, awaited, *arguments):
    """Start an exec that has to wait for this, and see it succeed after the block."""
    with lab.start("exec", *arguments) as command:
        assert f"waiting for {awaited}," in command.stderr.readline()
        yield command
        assert command.wait(PATIENCE_S) == 0


def await_queue(lab, text):
    ledgers = lab.client.ledger_updates()
    next(each for each in ledgers if any(text in waiter["waits_for"] for waiter in each["queue"]))


def held_agent(lab, then=COUNTING_AGENT, **options):
    """Return a run whose agent is in its call, and the checkpoint that holds it."""
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; {then}", **options)
    point.reached()
    return run, point


def test_two_daemons_take_turns_and_say_so(neighbour):
    first, second = neighbour(), neighbour()
    point = first.checkpoint()
    first.problem(f"{point.hold()}; {ECHO_VERIFIER}", replicates=2)
    second.problem(replicates=2)
    with first.start("verify", "toy") as verifying:
        point.reached(), point.reached()
        run = second.submit(evaluations=1)
        second.await_wait(run, "cores_elsewhere")
        assert A_CORE in second.command("ps").stdout
        assert "another daemon holds" in second.command("status").stdout
        assert not second.replicates()
        point.release(2)
        assert verifying.wait(PATIENCE_S) == 0
    second.finish(run)

    # Both are idle now, so they hold nothing.
    assert neighbour().command("exec", "--cpus", 2, "echo").stderr == ""


def test_no_core_is_used_twice_and_no_daemon_starves(neighbour):
    """Endless searches, one of them wide and one isolated, beside others that must finish."""
    labs = [neighbour() for _ in range(3)]
    agent = f"sleep 0.05; {COUNTING_AGENT}"
    busy = {"concurrency.parallel_agents": 3}
    labs[0].problem(SLOW_VERIFIER, replicates=2)
    labs[1].problem(SLOW_VERIFIER)
    labs[2].problem(SLOW_VERIFIER, evaluation={"isolation": "machine"})
    runs = [lab.submit(agent, settings=busy | WIDE if lab is labs[1] else busy) for lab in labs]
    for lab, run in zip(labs, runs, strict=True):
        lab.await_event(run, "candidate", candidate="c005")
    for lab, run in zip(labs, runs, strict=True):
        lab.client.stop(run)

    narrow, wide, isolated = (lab.events("replicate") for lab in labs)
    attempts = [lab.events("attempt") for lab in labs]
    for cpu in CPUS:
        assert most_at_once([e for e in narrow + wide + isolated if cpu in e["cores"]]) == 1
    for whole, attempt in itertools.product(wide + isolated, itertools.chain(*attempts)):
        assert most_at_once([whole, attempt]) == 1


def test_waiters_go_in_the_order_that_they_came(neighbour):
    holder, *waiters = (neighbour() for _ in range(3))
    order = holder.shared / "order"
    with ExitStack() as waiting, holding(holder, "--cpus", 2):
        for name, lab, cpus in ("wide", waiters[0], 2), ("narrow", waiters[1], 1):
            awaited = A_CORE if cpus == 1 else "2 cores that another daemon holds"
            note = "sh", "-c", f"echo {name} >> {order}"
            waiting.enter_context(queued(lab, awaited, "--cpus", cpus, *note))
    assert order.read_text().split() == ["wide", "narrow"]


def test_a_long_agent_call_leaves_the_other_core_to_the_other_daemon(neighbour):
    first, second = neighbour(), neighbour()
    held_agent(first)
    [floor] = [core["cpus"] for core in first.client.ps()["cores"] if core["holder"]]
    agent = f"grep Cpus_allowed_list /proc/self/status > cpus; {COUNTING_AGENT}"
    status = second.search(agent, evaluations=4, settings={"concurrency.parallel_agents": 2})
    [other] = set(CPUS) - set(floor)
    assert {cpu for each in second.events("replicate") for cpu in each["cores"]} == {other}
    assert (second.candidate_folder(status, "c001") / "cpus").read_text().split()[1] == str(other)


def test_a_wide_lease_holds_back_the_agents_of_another_daemon_but_no_narrow_lease(neighbour):
    first, second = neighbour(), neighbour()
    _, point = held_agent(first, evaluations=1)
    with queued(second, "2 cores that another daemon holds", "--cpus", 2, "echo"):
        later = first.submit(evaluations=1)
        first.await_wait(later, "floor_yielded")
        assert first.json("verify", "toy")["score"] == 0
        point.release()
    first.finish(later)


def test_agents_of_two_daemons_that_fill_the_machine_can_both_try(neighbour):
    labs = neighbour(), neighbour()
    trying = f"{COUNTING_AGENT}; {sys.executable} -m hillclimb_client try"
    calls = [held_agent(lab, trying, evaluations=1) for lab in labs]
    for _, point in calls:
        point.release()
    for lab, (run, _) in zip(labs, calls, strict=True):
        lab.finish(run)
        assert [each["score"] for each in lab.replicates(split="try")] == [1]


def test_isolation_waits_for_a_daemon_on_other_cores_and_keeps_it_waiting(neighbour):
    first, second = (neighbour(cores={"allowed": [cpu]}) for cpu in CPUS)
    point = first.checkpoint()
    first.problem(f"{point.hold()}; {ECHO_VERIFIER}", evaluation={"isolation": "machine"})
    with holding(second):
        first.submit()
        await_queue(first, "the whole machine, part of which another daemon holds")
    point.reached()
    with queued(second, A_CORE, "echo"):
        first.client.stop("latest")


def test_a_gpu_is_one_gpu_by_its_index_or_its_uuid(neighbour):
    first, second = neighbour(gpus={"devices": [1]}), neighbour(gpus={"devices": ["GPU-b"]})
    for lab in first, second:
        lab.fake_gpus("GPU-aa", "GPU-bb")
    with ExitStack() as waiting, holding(first, "--gpus", 1):
        waiting.enter_context(
            queued(second, "1 GPU that another daemon holds", "--gpus", 1, "echo")
        )
        second.command("exec", "echo")


def test_a_killed_daemon_frees_its_cores(neighbour):
    first, second = neighbour(), neighbour()
    point = first.checkpoint()
    first.problem(point.hold())
    first.submit(settings=WIDE)
    point.reached()
    with queued(second, A_CORE, "echo"):
        first.kill_daemon()


@pytest.mark.parametrize("waits", [False, True], ids=["idle", "waiting"])
def test_a_stopped_daemon_holds_nobody_up(neighbour, waits):
    first, stopped = neighbour(), neighbour()
    stopped.client.start_daemon()
    with ExitStack() as afterwards:
        with holding(first):
            if waits:
                awaited = "2 cores that another daemon holds"
                afterwards.enter_context(queued(stopped, awaited, "--cpus", 2, "echo"))
            (daemon := stopped.daemon()).send_signal(signal.SIGSTOP)
            afterwards.callback(daemon.send_signal, signal.SIGCONT)
        first.search(evaluations=2, settings=WIDE)


def test_an_exec_is_claimed_again_after_a_restart(neighbour):
    first, second = neighbour(), neighbour()
    with ExitStack() as waiting, holding(first, "--cpus", 2):
        first.client.stop_daemon()
        with holding(second):  # This one gets in between, and has to give way afterwards.
            first.client.start_daemon()
        waiting.enter_context(queued(second, A_CORE, "echo"))


def test_a_reload_moves_the_claims_to_another_group_or_drops_them(neighbour):
    first, second = neighbour(claims={"group": uuid.uuid4().hex}), neighbour()
    with holding(first, "--cpus", 2):
        assert second.command("exec", "echo").stderr == ""
        first.configure()
        first.client.reload_daemon()
        with queued(second, A_CORE, "echo"):
            first.configure(claims={"enabled": False})
            first.client.reload_daemon()


def test_a_system_daemon_takes_turns_with_another_users_personal_one():
    with workstation() as machine:
        carol = machine.carol
        carol.configure(claims={"group": machine.claim_group})
        del carol.environment["HILLCLIMB_SOCKET"]
        carol.environment["HILLCLIMB_HOME"] = str(carol.state)
        try:
            for holder, waiter in (carol, machine.alice), (machine.alice, carol):
                with ExitStack() as waiting, holding(holder, "--cpus", 2):
                    waiting.enter_context(queued(waiter, A_CORE, "echo"))
        finally:
            carol.command("daemon", "stop")
