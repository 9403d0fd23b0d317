"""What keeps one user, or one runner, from using up the daemon, the cores or the disk."""

import os
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from harness import COUNTING_AGENT, ECHO_VERIFIER, await_exit, is_alive, most_at_once
from prometheus_client.parser import text_string_to_metric_families


def test_each_limit_gives_a_quick_refusal(lab):
    limits = {"max_active_runs": 1, "max_queued_runs": 1, "max_searches": 2, "max_connections": 4}
    lab.configure(limits=limits)
    lab.problem()
    submit = "submit", "toy", "--agent-command", "sleep 600", "--queue"
    assert "limits.max_searches" in lab.command(*submit, "--parallel-searches", 3, code=4).stderr
    assert [lab.json(*submit)["state"] for _ in range(2)] == ["running", "queued"]
    assert "limits.max_queued_runs" in lab.command(*submit, code=4).stderr

    with ExitStack() as stack:
        connections = [stack.enter_context(closing(lab.connect())) for _ in range(3)]
        for number in range(4):
            connections[0].post("wait", number)
        error = connections[0].call("list")["error"]
        assert (error["data"]["code"], "limits.max_connections" in error["message"]) == (
            "RESOURCE_EXHAUSTED",
            True,
        )
        stack.enter_context(closing(lab.connect()))
        assert "limits.max_connections" in lab.refusal("RESOURCE_EXHAUSTED", "list")
        lab.configure()
        connections[0].post("cancel", id=0)
        connections[0].receive()
        assert "result" in connections[0].call("daemon.reload")


def test_a_stopped_supervisor_cannot_keep_its_lease(lab):
    lab.configure(limits={"runner_timeout_s": 2})
    point = lab.checkpoint()
    once = f"[ -e {lab.shared}/again ] || {{ touch {lab.shared}/again; {point.hold()}; }}"
    lab.problem(f"{once}; {ECHO_VERIFIER}", time_limit_s=2)
    run = lab.submit(evaluations=1)
    verifier = psutil.Process(int(point.reached()))
    verifier.parent().send_signal(signal.SIGSTOP)
    assert lab.finish(run)["best"]["score"] == 1
    assert not is_alive(verifier.pid)


def test_stopped_processes_go_when_the_daemon_is_killed(lab):
    point = lab.checkpoint()
    lab.problem()
    lab.submit(point.hold())
    point.reached()
    for process in lab.daemon().children(recursive=True):
        process.send_signal(signal.SIGSTOP)
    lab.kill_daemon()


@pytest.mark.parametrize("best", [False, True])
def test_rm_leaves_best_unless_asked(lab, best):
    lab.problem()
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", evaluations=1)
    assert "hillclimb stop" in lab.command("rm", run, code=1).stderr
    point.release()
    result = Path(lab.finish(run)["best"]["path"])

    removed = lab.json("rm", run, *["--best"] * best)
    left = [path for path in (lab.project / "runs").rglob("*") if not path.is_dir()]
    assert left == ([] if best else [result / "solution.py"])
    assert removed["kept"] == ([] if best else [str(result)])
    assert lab.client.runs() == []
    assert not list(lab.state.glob("journals/*/*"))
    assert (lab.project / "problems/toy/baseline.py").exists()


def test_retention_removes_old_runs_but_no_best_and_no_paused_run(lab):
    lab.configure(retention={"max_runs": 1})
    lab.problem()
    paused = lab.submit(
        problem=lab.problem(name="other"), agent="exit 1", settings={"concurrency": 5}
    )
    lab.finish(paused, "paused")
    old, new = (lab.search(evaluations=1) for _ in range(2))

    def await_runs(*expected):
        next(
            runs for runs in lab.client.run_updates() if [r["run_id"] for r in runs] == [*expected]
        )

    await_runs(paused, new["run_id"])
    lab.configure(retention={"max_age_s": "1s"})
    lab.command("daemon", "reload")
    await_runs(paused)
    for status in old, new:
        assert Path(status["best"]["path"], "solution.py").read_text() == "1\n"
        assert not lab.candidate_folder(status, "c001").exists()


def test_metrics_parse_and_totals_outlast_the_daemon(lab, model):
    lab.configure(concurrency={"machine_max_agents": 1})
    lab.problem()
    direct = {"agent": "openai", "model": "m", "base_url": model.url + "/v1"}
    priced = direct | {"price": {"input": 1, "output": 2}}
    spent = lab.search(None, evaluations=2, settings=priced)["spent"]
    await_exit(lab.client.stop_daemon()["pid"])
    lab.await_wait(lab.submit("sleep 600", settings={"concurrency": 3}), "agent_slot")
    next(ps for ps in lab.client.ledger_updates() if ps["agents"]["waiting"] == 2)

    families = text_string_to_metric_families(lab.command("metrics").stdout)
    values = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    (usage,) = lab.json("ps", "--usage")["users"]
    user = usage["user"]
    assert values["hillclimb_queue_length", "agents"] == 2
    assert values["hillclimb_longest_wait_seconds", "agents"] > 0
    assert values["hillclimb_used", "agents"] == values["hillclimb_limit", "agents"] == 1
    assert values["hillclimb_runs", "completed", user] == 1
    assert values["hillclimb_tokens_total", user] == spent["tokens"] > 0
    assert values["hillclimb_cost_dollars_total", user] == pytest.approx(spent["cost_usd"])
    assert values["hillclimb_core_seconds_total", user] == pytest.approx(usage["core_s"])
    assert "CORE-HOURS" in lab.command("ps", "--usage").stdout


def test_a_call_too_many_on_one_connection_is_refused(lab):
    with closing(lab.connect()) as connection:
        for number in range(33):
            connection.post("ps", number, follow=True)
        refusal = next(each for each in iter(connection.receive, None) if "error" in each)
    assert (refusal["id"], refusal["error"]["data"]["code"]) == (32, "RESOURCE_EXHAUSTED")


def test_a_reload_narrows_a_run_in_progress_and_replicates_do_not_flood_the_queue(lab):
    point = lab.checkpoint()
    lab.problem(f"{point.hold()}; {ECHO_VERIFIER}", replicates=1000)
    lab.submit()
    point.reached()
    assert len(lab.client.ps()["queue"]) <= 4
    lab.client.stop()

    gate = lab.checkpoint()
    lab.problem(f"[ -e {lab.shared}/open ] || {{ {gate.hold()}; }}; {ECHO_VERIFIER}")
    run = lab.submit(evaluations=6, settings={"concurrency": 4})
    gate.reached()
    lab.configure(limits={"max_concurrency": 1})
    lab.client.reload_daemon()
    (lab.shared / "open").touch()
    gate.release()
    lab.finish(run)
    assert most_at_once(lab.events("attempt") + lab.events("replicate")) == 1


def test_a_runner_that_is_stuck_on_a_file_does_not_hold_up_a_stop(lab):
    lab.configure(limits={"runner_timeout_s": 2})
    lab.user_config.unlink()
    with (endless := lab.shared / "endless.whl").open("wb") as file:
        file.truncate(1 << 40)
    lab.folder("problems/toy", {"needs.txt": str(endless)})
    lab.problem(requirements="needs.txt")
    lab.client.dry_run("toy", {"agent_command": "true"})
    with lab.start("submit", "toy", "--agent-command", "true") as submit:
        [runner] = lab.processes("hc-runner")
        # Nothing announces that the runner has begun to read.
        while submit.poll() is None and str(endless) not in (f.path for f in runner.open_files()):
            os.sched_yield()
        lab.client.stop_daemon()
        assert submit.wait() == 3
