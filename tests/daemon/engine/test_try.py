"""`hillclimb try`, as an agent uses it."""

import json
import os
import re
import sys

import pytest
from harness import CPUS, ECHO_VERIFIER, needs_two_cpus, own_daemon, raising, shared_daemon

from hillclimb_client.protocol.errors import FailedPrecondition

pytestmark = shared_daemon


def tries(lab):
    return [event for event in lab.events("replicate") if event["split"] == "try"]


def test_a_try_gives_feedback_is_journaled_and_is_limited(lab):
    lab.problem(f'echo "checked $HILLCLIMB_SPLIT"; {ECHO_VERIFIER}')
    attempts = "; ".join(
        f"echo {n} > solution.py; hillclimb try; echo code $?" for n in (9, "x", 8)
    )
    agent = f"rm solution.py; hillclimb try; echo first $?; {attempts}; echo 3 > solution.py"
    status = lab.search(agent, evaluations=1, settings={"budget.max_tries": 2})

    log = lab.command("logs", "c001").stdout
    expected = [
        *("FAILED_PRECONDITION", "solution.py", "first 1"),
        *("points: 9.0", "checked validation", "1 try left", "code 0"),
        *("points: no score", "0 tries left", "code 1"),
        *("RESOURCE_EXHAUSTED", "budget.max_tries", "code 4"),
    ]
    assert re.search(".*".join(map(re.escape, expected)), log, re.DOTALL), log
    assert [(each["trial"], each["score"]) for each in tries(lab)] == [(1, 9), (2, None)]
    assert (status["best"]["score"], status["spent"]["evaluations"]) == (3, 1)
    assert "`hillclimb try`" in (lab.candidate_folder(status, "c001") / "prompt.md").read_text()


def test_try_is_for_agents_alone(lab):
    assert "hillclimb verify" in lab.refusal("FAILED_PRECONDITION", "try")
    lab.environment["HILLCLIMB_ATTEMPT"] = "0"
    with raising(FailedPrecondition, reason_code="attempt_ended"):
        lab.client.try_solution()


@own_daemon
@needs_two_cpus
@pytest.mark.parametrize(("cpus", "width", "on_floor"), [(2, 1, False), (2, 2, True), (1, 1, True)])
def test_a_try_never_waits_behind_a_lease_that_needs_the_floor(lab, cpus, width, on_floor):
    lab.configure(cores={"allowed": CPUS[:cpus]})
    lab.problem()
    point = lab.checkpoint()
    agent = f"{point.hold()}; echo 1 > solution.py; hillclimb try"
    run = lab.submit(agent, evaluations=1, settings={"concurrency.solution_cpus": width})
    floor = os.sched_getaffinity(int(point.reached()))
    wide = lab.submit(evaluations=1, settings={"concurrency.solution_cpus": cpus})
    lab.await_wait(wide, "cores")
    point.release()

    lab.finish(wide)
    lab.finish(run)
    (tried,) = (event for event in lab.events("replicate", run) if event["split"] == "try")
    assert len(set(tried["cores"])) == width
    assert (not floor.isdisjoint(tried["cores"])) == on_floor
    assert tried["ended_at"] <= lab.events("replicate", wide)[0]["started_at"]
    # Off the floor, only load that was measured, such as another test's, may flag it.
    if on_floor or tried["outside_cpu_s"] <= 0.03:
        assert tried["flags"] == ["disturbed"] * on_floor


def test_an_agent_that_waits_for_its_try_has_not_stalled_nor_used_its_time(lab):
    lab.problem(f'case "$HILLCLIMB_SOLUTION" in */tries/*) sleep 4;; esac; {ECHO_VERIFIER}')
    limits = {"budget.agent_stall_s": 2, "budget.agent_timeout_s": 3}
    status = lab.search("echo 1 > solution.py; hillclimb try", evaluations=1, settings=limits)
    assert status["best"]["candidate"] == "c001"
    assert tries(lab)[0]["wall_s"] >= 4


@own_daemon
@needs_two_cpus
def test_nor_has_one_whose_try_waits_in_the_queue(lab):
    agent, rival = lab.checkpoint(), lab.checkpoint()
    lab.problem()
    lab.problem(f"{rival.hold()}; sleep 4; {ECHO_VERIFIER}", name="rival")
    lab.submit("sleep 600", problem="rival")
    rival.reached()
    limits = {"budget.agent_stall_s": 3, "budget.agent_timeout_s": 3}
    run = lab.submit(f"echo 1 > solution.py; {agent.tell()}; hillclimb try", 1, limits)
    agent.reached()
    lab.await_wait(run, "cores")
    rival.release()
    assert lab.await_event(run, "attempt")["error"] is None
    assert tries(lab)[0]["queued_s"] >= 4


FLOOD = """
import json, os, socket

def ask():
    link = socket.socket(socket.AF_UNIX)
    folder, name = os.path.split(os.environ["HILLCLIMB_SOCKET"])
    link.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}")
    lines = link.makefile()
    lines.readline()
    request = {"id": 1, "method": "try", "params": {"token": os.environ["HILLCLIMB_ATTEMPT"]}}
    link.sendall(json.dumps(request).encode() + b"\\n")
    return link, lines

first = ask()
open("started").read()
print(ask()[1].readline())
for link, lines in [ask() for _ in range(50)]:
    lines.close()
    link.close()
open("flooded").read()
open("solution.py", "w").write("1")
"""


def test_a_flood_of_tries_queues_one_at_a_time_and_leaves_nothing(lab):
    point = lab.checkpoint()
    hang = f"{point.tell()}; sleep 600"
    lab.problem(f'case "$HILLCLIMB_SOLUTION" in */tries/*) {hang};; esac; {ECHO_VERIFIER}')
    (lab.shared / "flood.py").write_text(FLOOD)
    run = lab.submit(
        f"mkfifo started flooded; {sys.executable} {lab.shared}/flood.py", evaluations=1
    )
    point.reached()
    folder = lab.candidate_folder(lab.client.status(), "c001")
    (folder / "started").write_text("")
    with (folder / "flooded").open("w"):
        assert lab.client.ps()["queue"] == []

    assert lab.finish(run)["best"]["score"] == 1
    second = json.loads(re.search(r"{.*}", lab.command("logs", "c001").stdout)[0])["error"]
    assert (second["data"]["code"], "c001" in second["message"]) == ("RESOURCE_EXHAUSTED", True)
    assert len(list(lab.project.glob("runs/*/searches/s1/tries/c001/*"))) == 1
    assert not any(core["holder"] for core in lab.client.ps()["cores"])


def test_a_try_gets_the_parameters_that_its_trial_will(lab):
    declared = '{"n": {"type": "int", "low": 1, "high": 9, "default": 4}}'
    value = """sed -n 's/.*"value": \\([0-9]\\).*/\\1/p' params.json > "$HILLCLIMB_RESULT\""""
    lab.problem(value, baseline=None)
    agent = f"echo 1 > solution.py; echo '{declared}' > params.json; hillclimb try"
    lab.search(agent, 1, {"tuning.budget": 0})
    scores = [(each["split"], each["score"]) for each in lab.events("replicate")]
    assert scores == [("try", 4), ("validation", 4), ("confirm", 4)]
