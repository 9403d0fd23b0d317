"""What generated code can and cannot do."""

import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    SHELL_VERIFIER,
    in_both_sandboxes,
    is_alive,
    own_daemon,
    shared_daemon,
)

from hillclimbd.runner.sandbox import landlock

pytestmark = shared_daemon


POOL = """
import multiprocessing, os, time

def spin(_):
    os.sched_setaffinity(0, range(os.cpu_count()))
    end = time.monotonic() + 2
    while time.monotonic() < end:
        pass
    return os.sched_getaffinity(0)

if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(8) as pool:
        print(len(set().union(*pool.map(spin, range(8)))))
"""

# Prints the names of the actions in ACTIONS that are allowed.
PROBE = """
import json, os, socket, sys, tempfile

def allowed(action):
    try:
        eval(action)
    except OSError:
        return False
    return True

names = [name for name, action in ACTIONS.items() if allowed(action)]
print(json.dumps({"score": 1, **dict.fromkeys(names, 1)}))
"""


def probe(actions):
    return f"ACTIONS = {actions!r}\n{PROBE}"


def test_a_pool_stays_on_its_core_and_is_marked(lab):
    lab.problem(PYTHON_VERIFIER, baseline=POOL)
    status = lab.search(lab.writing("print(0)"), evaluations=1, settings={"greedy.drafts": 0})

    pool, plain = lab.replicates()
    assert pool["score"] == 1
    assert ["oversubscribed" in each["flags"] for each in (pool, plain)] == [True, False]
    assert pool["cpu_s"] <= 1.1 * pool["wall_s"]
    assert 3 < pool["cpu_demand"] < 10
    mark = re.search(r"c000\*.*(cpu \d\.\d/1)", lab.command("status").stdout)[1]
    assert (
        f"oversubscribed ({mark})"
        in (lab.candidate_folder(status, "c001") / "prompt.md").read_text()
    )


def test_a_timeout_kills_what_ignores_sigterm_and_frees_the_core(lab):
    lab.problem(SHELL_VERIFIER, baseline='echo 0 > "$HILLCLIMB_RESULT"')
    stubborn = 'trap "" TERM; echo 9 > "$HILLCLIMB_RESULT"; while :; do :; done'
    agent = lab.writing(stubborn, 'echo 1 > "$HILLCLIMB_RESULT"')
    status = lab.search(agent, evaluations=2, settings={"budget.exec_timeout_s": 2})
    timed_out = lab.replicates()[1]
    assert (timed_out["score"], timed_out["cause"]) == (None, "timeout")
    assert timed_out["wall_s"] >= 3
    assert timed_out["cpu_s"] > 0.1
    assert status["best"]["score"] == 1


@pytest.mark.parametrize("ending", ["exit", "timeout", "stop"])
def test_no_descendant_outlives_its_replicate(lab, ending):
    point = lab.checkpoint()
    inner = lab.shared / "inner.sh"
    inner.write_text(f"(setsid sleep 600 & {point.tell('$!')}); {point.hold()}")
    limit = {"time_limit_s": 2} if ending == "timeout" else {}
    lab.problem(f"sh -c 'sh {inner}; true'; {ECHO_VERIFIER}", **limit)
    run = lab.submit("sleep 600")
    pids = int(point.reached()), int(point.reached())
    # This one needs every core, so it starts as soon as that lease ends.
    lab.problem(
        " && ".join([*(f"[ ! -e /proc/{pid} ]" for pid in pids), ECHO_VERIFIER]), name="next"
    )
    successor = lab.submit(problem="next", settings={"concurrency.solution_cpus": len(CPUS)})
    lab.await_event(successor, "opened")
    if ending == "stop":
        lab.client.stop(run)
    else:
        point.release(ending == "exit")
        lab.await_event(run, "replicate")
    assert not any(map(is_alive, pids))
    lab.client.stop(run)
    assert lab.await_event(successor, "replicate")["score"] == 0


@own_daemon
def test_a_flood_of_output_is_capped_and_the_score_is_kept(lab):
    lab.problem(f"echo first; yes | head -c 200000000; echo last; {ECHO_VERIFIER}", baseline="3")
    run = lab.submit("sleep 600")
    assert lab.await_event(run, "replicate")["score"] == 3
    for process in lab.daemon(), *lab.daemon().children(recursive=True):
        with suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            sizes = {name: int(kb) for name, kb in re.findall(r"Vm(HWM|RSS):\s*(\d+)", status)}
            assert sizes.get("HWM", 0) < min(sizes.get("RSS", 0) + 20_000, 150_000)
    log = "".join(piece["text"] for piece in lab.client.logs(run, "c000"))
    assert 1_000_000 < len(log) <= 2**20
    assert re.fullmatch(r"first\n[y\n]+\[hillclimb: \d+ bytes[^\n]*[y\n]+last\n", log)


@in_both_sandboxes
def test_what_a_solution_can_reach(lab):
    key = lab.user_home / ".ssh/id_ed25519"
    key.parent.mkdir()
    for path in key, lab.project / ".env", lab.project / "notes.txt", lab.project / "private.txt":
        path.write_text("text")
    with socket.create_server(("127.0.0.1", 0)) as server:
        permitted = {
            "own folder": "open('out', 'w')",
            "own temp folder": "tempfile.TemporaryFile(dir=os.environ['TMPDIR'])",
            "shared memory": "tempfile.TemporaryFile(dir='/dev/shm')",
            "the snapshot": "open('problem/description.md')",
            "the user's files": f"open('{lab.project}/notes.txt')",
        }
        denied = {
            "change the snapshot": "open('problem/verifier.sh', 'a')",
            "write in the project": f"open('{lab.project}/planted', 'w')",
            "its own candidate": "open('../../../../solution.py', 'a')",
            "other candidates": "open('../../../../../c000/solution.py')",
            "a key": f"open('{key}')",
            "the project's keys": f"open('{lab.project}/.env')",
            "deny_read": f"open('{lab.project}/private.txt')",
            "the state folder": f"open('{lab.state}/hillclimbd.yaml')",
            "the supervisor's environment": "open(f'/proc/{os.getppid()}/environ').read()",
            "the network": f"socket.create_connection({server.getsockname()})",
        }
        if landlock.abi() >= 6:
            denied["signal the supervisor"] = "os.kill(os.getppid(), 0)"
        lab.problem(PYTHON_VERIFIER, baseline="print(0)")
        agent = lab.writing(probe(permitted | denied))
        lab.search(agent, evaluations=1, settings={"sandbox.deny_read": "private.txt"})
    assert set(lab.replicates()[1]["metrics"]) == set(permitted)


def test_a_problem_can_allow_the_network_and_a_user_can_lift_the_sandbox(lab):
    with socket.create_server(("127.0.0.1", 0)) as server:
        actions = {
            "network": f"socket.create_connection({server.getsockname()})",
            "write": f"open('{lab.project}/planted', 'w')",
        }
        lab.problem(PYTHON_VERIFIER, probe(actions), allow_internet_during_solution=True)
        assert "network" in lab.json("verify", "toy")["replicates"][0]["metrics"]
        lab.problem(PYTHON_VERIFIER, probe(actions))
        unconfined = lab.json("verify", "toy", "--set", "sandbox=off")
    assert set(unconfined["replicates"][0]["metrics"]) == {"network", "write"}
    assert "sandbox is off" in unconfined["warnings"][0]


def test_the_daemon_takes_no_calls_from_inside_a_step(lab):
    lab.problem()
    client = f"{sys.executable} -m hillclimb_client"
    call = f"HILLCLIMB_SOCKET={lab.state}/hillclimbd.sock {client} stop --all"
    run = lab.submit(f"setsid sh -c '{call}'; {COUNTING_AGENT}", evaluations=1)
    lab.finish(run)
    assert "PERMISSION_DENIED" in lab.command("logs", run, "c001").stdout


def test_the_runner_follows_no_link_that_a_step_leaves(lab):
    outside = lab.root / "outside"
    outside.mkdir()
    (outside / "secret").write_text("99")
    linked_result = f'ln -s {outside}/secret "$HILLCLIMB_RESULT"'
    linked_output = f'ln -s {outside}/secret submission.csv; echo 1 > "$HILLCLIMB_RESULT"'
    lab.problem(SHELL_VERIFIER, baseline='echo 0 > "$HILLCLIMB_RESULT"')
    agent = f"ln -s {outside} trials; ln -s {outside}/secret notes.md; "
    status = lab.search(agent + lab.writing(linked_result, linked_output), evaluations=2)

    assert status["best"]["score"] == 1
    assert "is a link" in lab.verdicts()["c001"]["reason"]
    assert os.listdir(status["best"]["path"]) == ["solution.py"]
    assert os.listdir(outside) == ["secret"]
    assert {event["notes"] for event in lab.events("attempt")} == {""}


def test_helper_files_travel_with_a_solution(lab):
    lab.problem(PYTHON_VERIFIER, baseline="print(0)")
    solution = lab.writing("import candidate_helper; print(3 + candidate_helper.Y)")
    status = lab.search(f"echo Y = 4 > candidate_helper.py; touch scratch; {solution}", 1)
    assert status["best"]["score"] == 7
    kept = {path.name for path in Path(status["best"]["path"]).iterdir()}
    assert kept == {"solution.py", "candidate_helper.py"}
    lab.command("summit")
    assert lab.json("verify", "toy", "--solution", "summit/solution.py")["score"] == 7


def test_an_agent_can_import_from_the_project(lab):
    lab.problem()
    (lab.project / "helper.py").write_text("VALUE = '4'")
    (lab.project / "agent.py").write_text(
        "import helper; open('solution.py', 'w').write(helper.VALUE)"
    )
    agent = f'{sys.executable} "$HILLCLIMB_DIR/agent.py"'
    assert lab.search(agent, evaluations=1)["best"]["score"] == 4


def test_what_a_program_does_to_its_supervisor_reaches_no_later_one(lab):
    meddler = """
        import os, resource
        print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (99, 99))
    """
    lab.problem(PYTHON_VERIFIER, baseline=meddler, replicates=2)
    in_turn = {"concurrency.parallel_replicates": 1}
    first, second = lab.client.verify("toy", settings=in_turn)["scores"]
    assert first == second != 99
