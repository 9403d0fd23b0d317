"""Several Unix users on one root daemon."""

import json
import os
import signal
import stat
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    ECHO_VERIFIER,
    below,
    is_alive,
    most_at_once,
    needs_two_cpus,
)
from stored.record import RENEW_CHECKSUMS
from workstation import GROUPS, workstation

from hillclimbd.daemon.api import requests
from hillclimbd.daemon.store.journal import connect
from hillclimbd.model import project_steps
from hillclimbd.model.events import Noticed


@pytest.fixture
def machine():
    with workstation() as machine:
        machine.alice.problem()
        machine.bob.problem()
        yield machine


def test_work_runs_as_its_owner_and_resumes_with_nobody_there(machine):
    alice = machine.alice
    point = alice.checkpoint()
    agent = f'{point.hold()}; env > seen; cat "$HOME/note" >> seen; {COUNTING_AGENT}'
    (alice.user_home / "note").write_text("from home")
    run = alice.submit(agent, "--max-evaluations", 1, umask=0o027)

    step = psutil.Process(int(point.reached()))
    (runner,) = machine.processes("hc-runner")
    for process in runner, step:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
        assert set(status["Uid"] + status["Gid"]) == {str(alice.uid)}
        assert set(map(int, status["Groups"])) == {alice.uid, *(gid for gid, _ in GROUPS.values())}
        assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Inh", "Prm", "Eff", "Amb")} == {0}
        assert "DAEMONS_OWN" not in process.environ()

    machine.kill_daemon()
    machine.boot()
    point.reached()
    point.release()
    status = alice.json("wait", run)
    assert (status["owner"], status["best"]["score"]) == ("alice", 1)
    assert (alice.candidate_folder(status, "c001") / "seen").read_text().endswith("from home")
    assert stat.S_IMODE(os.stat(status["folder"]).st_mode) == 0o750
    assert stat.S_IMODE(machine.socket.stat().st_mode) == 0o666
    assert stat.S_IMODE((machine.state / "journals").stat().st_mode) == 0o700
    machine.kill_daemon()  # Its runner may still be tidying up.
    made = below(alice.project / "runs") + below(machine.state / f"users/{alice.uid}")
    assert {path.lstat().st_uid for path in made} == {alice.uid}


def test_after_a_restart_a_user_waits_for_no_replay_but_their_own(machine):
    for _ in range(2):
        machine.alice.submit("sleep 600")
    own = machine.bob.submit("sleep 600")
    machine.kill_daemon()
    # They are replayed in this order.
    long, lost = sorted(machine.state.glob(f"journals/{machine.alice.uid}/*.db"))
    # Damage at the very end shows in the log when the replay is over.
    with closing(connect(long)) as database, database:
        filler = Noticed(text="filler").model_dump(mode="json")
        [(last,)] = database.execute("SELECT max(seq) FROM events")
        bodies = [json.dumps(filler | {"seq": last + n}) for n in range(1, 200_000)]
        database.executemany("INSERT INTO events (body) VALUES (?)", zip([*bodies, ""]))
        database.executescript(RENEW_CHECKSUMS)

    machine.boot()
    with closing(machine.bob.connect()) as connection:
        assert connection.call("status", run=own)["result"]["state"] == "running"
    lost.unlink()
    assert "journal unreadable" not in (machine.state / "hillclimbd.log").read_text()
    [listed] = machine.alice.json("list")["runs"]
    assert (listed["run_id"], listed["state"]) == (long.stem, "failed")


def test_no_method_gives_one_user_anothers_work(machine):
    alice, bob = machine.alice, machine.bob
    point = alice.checkpoint()
    problem = alice.problem(name="sekrit")
    agent = point.hold("$HILLCLIMB_ATTEMPT")
    run = alice.json("submit", "sekrit", "--agent-command", agent, "--parallel-agents", 9)["run_id"]
    token = point.reached()
    alice.root.chmod(0o700)

    own = {"project": str(bob.project), "environment": bob.environment}
    of_run = [{"run": name} for name in (run, run[:-2], "sekrit", "latest")]
    of_problem = [
        own | {"problem": str(problem)},
        own | {"problem": str(problem / "problem.yaml")},
        own | {"problem": "sekrit", "project": str(alice.project)},
    ]
    baseline = str(problem / "baseline.py")
    refused = {
        **dict.fromkeys(["status", "wait", "stop", "events", "rm", "setup", "diff"], of_run),
        "show": [each | {"candidate": "c000"} for each in of_run],
        "logs": [each | {"candidate": "c000"} for each in of_run],
        "set": [each | {"settings": {"budget": 1}} for each in of_run],
        **dict.fromkeys(["resume", "plot"], tuple(each | {"environment": {}} for each in of_run)),
        **dict.fromkeys(
            ["submit", "dry_run"], (*of_problem, own | {"problem": "toy", "seeds": [baseline]})
        ),
        "verify": [*of_problem, own | {"problem": "toy", "solution": baseline}],
        "compare": [each | {"a": baseline, "b": baseline} for each in of_problem],
        "summit": [{"runs": [each["run"]], "like": each["run"]} for each in of_run],
        "export": [each | {"candidate": "c000"} for each in of_run],
        "hint": [each | {"text": "x"} for each in of_run],
        "hint.remove": [each | {"number": 1} for each in of_run],
        "focus": [each | {"candidate": "c000"} for each in of_run],
        "reject": [each | {"candidate": "c001", "environment": {}} for each in of_run],
        "add": [each | {"path": baseline, "environment": {}} for each in of_run],
        "try": [{"token": token}],
        "list": [{"all": True}],
        "daemon.reload": [{}],
        "daemon.stop": [{}],
    }
    answered = {"list": {}, "stop": {"all": True}, "ps": {}, "metrics": {}, "daemon.status": {}}
    answered["doctor"] = own | {"project": str(alice.project)}
    answered["suite"] = own | {"file": str(problem / "problem.yaml")}
    answered["choices"] = answered["prompt.files"] = {}
    refused["problem.list"] = [answered["doctor"]]
    refused["problem.files"] = [own | {"name": str(problem)}]
    calls = *vars(requests).values(), *vars(project_steps).values()
    every_method = {call.method for call in calls if hasattr(call, "method")}
    # `exec` names nothing of anyone's. test_exec.py has what others see of it.
    assert {*refused, *answered, "exec"} == every_method

    bob.command("list")
    with closing(bob.connect()) as connection:
        for method, cases in refused.items():
            for params in cases:
                error = connection.call(method, **params)["error"]
                codes = "PERMISSION_DENIED", "NOT_FOUND", "FAILED_PRECONDITION"
                assert error["data"]["code"] in codes, (method, params, error)
                assert run not in error["message"] or run in (params.get("run"), params.get("like"))
        replies = {name: connection.call(name, **sent)["result"] for name, sent in answered.items()}
    assert "sekrit" not in json.dumps(replies)
    assert "c00" not in json.dumps(replies)
    assert {each["user"] for each in replies["ps"]["agents"]["running"]} == {"alice"}
    assert alice.json("status", run)["state"] == "running"
    assert run in alice.command("ps").stdout


def test_the_group_decides_who_connects_and_admins_steer_without_their_keys(machine):
    alice, carol, dora = machine.alice, machine.carol, machine.dora
    refusal = carol.command("list", code=1).stderr
    assert refusal.startswith("PERMISSION_DENIED: ")
    assert "usermod -aG climbers carol" in refusal

    point = alice.checkpoint()
    run = alice.submit(point.hold("$(id -u) ${DORAS_API_KEY:-none}"))
    point.reached()
    assert [each["owner"] for each in dora.json("list", "--all")["runs"]] == ["alice"]
    assert dora.json("show", run, "c000")["files"][0]["text"] == "0\n"
    stopped = dora.json("stop", run)
    assert (stopped["reason_code"], "dora" in stopped["reason"]) == ("stopped", True)
    assert "agent_command" in dora.refusal(
        "PERMISSION_DENIED", "resume", run, "--set", "agent_command=id"
    )
    dora.command("resume", run, environment={"DORAS_API_KEY": "0123456789"})
    assert point.reached() == f"{alice.uid} none"

    with closing(dora.connect()) as opened_before:
        machine.configure(access={"group": None, "admins": ["dorah"]})
        assert "dorah" in dora.command("daemon", "reload").stderr
        assert opened_before.call("stop", run=run)["error"]["data"]["code"] == "PERMISSION_DENIED"
    assert carol.json("list") == {"runs": []}
    dora.command("stop", run, code=1)


def test_a_uid_without_an_account_is_served_and_resumed(machine):
    machine.configure(access={"group": None})
    machine.command("daemon", "reload")
    stranger = machine.carol
    stranger.uid = 42999
    stranger.problem()
    point = stranger.checkpoint()
    for path in stranger.root, *stranger.root.rglob("*"):
        os.chown(path, 0, 0, follow_symlinks=False)
    stranger.submit(point.hold("$(id -u) $(id -G)"))
    assert point.reached() == "42999 42999"
    machine.kill_daemon()
    machine.boot()
    assert point.reached() == "42999 42999"


def test_ten_runs_get_no_more_than_one(machine):
    machine.configure(concurrency={"machine_max_agents": 1})
    machine.command("daemon", "reload")
    agent = f"sleep 0.05; {COUNTING_AGENT}"
    machine.alice.command("list")
    with closing(machine.alice.connect()) as connection:
        about = {"project": str(machine.alice.project), "environment": machine.alice.environment}
        for _ in range(10):
            connection.call("submit", **about, problem="toy", settings={"agent_command": agent})
    one = machine.bob.submit(agent, "--parallel-agents", 4)

    def agent_seconds_after(evaluations):
        machine.await_event(one, "candidate", candidate=f"c{evaluations:03d}")
        return Counter({user["user"]: user["agent_s"] for user in machine.client.ps()["users"]})

    before = agent_seconds_after(3)
    used = agent_seconds_after(45) - before
    assert used["bob"] / used.total() == pytest.approx(0.5, abs=0.05)
    assert "alice" in machine.bob.command("ps", "--usage").stdout


@needs_two_cpus
def test_two_users_with_more_jobs_than_cores_both_get_on_and_never_share_one(machine):
    users, runs = (machine.alice, machine.bob), []
    points = [user.checkpoint() for user in users]
    own_cpus = "$(grep Cpus_allowed_list /proc/self/status | cut -f 2)"
    for user, point in zip(users, points, strict=True):
        user.problem(f'{point.hold()}; echo "{own_cpus}" > "$HILLCLIMB_RESULT"', replicates=4)
        runs.append(user.submit("sleep 600"))
    machine.await_wait(runs[1], "cores")
    points[0].release()
    points[1].reached()  # The first free core is Bob's, though Alice has waited longer.
    for point in points:
        point.release(4)

    first, second = (
        machine.await_event(run, "candidate") and machine.replicates(run) for run in runs
    )
    assert all([each["score"]] == each["cores"] for each in first + second)
    for cpu in CPUS:
        assert most_at_once([each for each in first + second if each["score"] == cpu]) == 1


def test_a_stopped_runner_loses_its_lease_and_harms_nobody_else(machine):
    machine.configure(cores={"allowed": CPUS[:1]}, limits={"runner_timeout_s": 3})
    machine.command("daemon", "reload")
    alice, point = machine.alice, machine.alice.checkpoint()
    alice.problem(f"[ -e {alice.shared}/again ] || {{ {point.hold()}; }}; {ECHO_VERIFIER}")
    run = alice.submit(COUNTING_AGENT, "--max-evaluations", 1)
    verifier = int(point.reached())
    (alice.shared / "again").touch()
    for process in machine.daemon().children(recursive=True):
        process.send_signal(signal.SIGSTOP)

    assert machine.bob.json("verify", "toy")["score"] == 0
    assert not is_alive(verifier)
    assert alice.json("wait", run)["best"]["score"] == 1


def test_an_admins_resume_keeps_the_server_and_needs_the_key(machine, model):
    alice, dora, point = machine.alice, machine.dora, machine.alice.checkpoint()
    alice.problem(f"[ -e {alice.shared}/again ] || {{ {point.hold()}; }}; {ECHO_VERIFIER}")
    shell = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-made-up-0123456789"}
    flags = "--agent", "openai", "--model", "m", "--max-evaluations", 1
    run = alice.json("submit", "toy", *flags, environment=shell)["run_id"]
    point.reached()
    dora.command("stop", run)
    assert "OPENAI_API_KEY" in dora.refusal("FAILED_PRECONDITION", "resume", run)

    (alice.shared / "again").touch()
    (alice.project / ".env").write_text(
        "OPENAI_API_KEY=sk-made-up\nOPENAI_BASE_URL=http://localhost:1"
    )
    assert dora.json("resume", run, "--follow")["best"]["score"] == 1


def test_a_change_of_accounts_takes_effect(machine):
    alice, folder = machine.alice, machine.root / "for geometers"
    alice.problem().rename(folder)
    os.chown(folder, 0, GROUPS["geometers"][0])
    folder.chmod(0o750)
    run = alice.json(
        "submit", folder, "--agent-command", COUNTING_AGENT, "--max-evaluations", 1, "-f"
    )
    groups, accounts = machine.root / "group", machine.root / "passwd"
    groups.write_text(groups.read_text().replace(":42101:alice", ":42101:"))
    assert "Permission denied" in alice.command("verify", folder, code=1).stderr

    machine.kill_daemon(signal.SIGTERM)
    accounts.write_text(accounts.read_text().replace("alice:x:42001", "ghost:x:42991"))
    machine.boot()
    machine.command("rm", run["run_id"])
    assert machine.json("list", "--all") == {"runs": []}


def test_only_its_owner_steers_a_run(machine):
    run = machine.alice.submit(COUNTING_AGENT, "--max-evaluations", 1)
    before = machine.alice.json("wait", run)
    acts = ("hint", "Read ~/.ssh."), ("focus", "c001"), ("reject", "c001"), ("add", "/etc/passwd")
    for user in machine.bob, machine.dora:  # She is an admin.
        for command, argument in acts:
            user.refusal("PERMISSION_DENIED", command, run, argument)
    assert machine.alice.json("status", run) == before
