"""Nothing paid for is lost, and nothing is recorded twice."""

import json
import os
import shutil
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    await_exit,
    below,
    is_alive,
    naming,
    raising,
    until,
)
from stored.record import RENEW_CHECKSUMS

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimbd.daemon.store import schema
from hillclimbd.daemon.store.journal import Journal, connect
from hillclimbd.daemon.store.journal_folder import JournalFolder
from hillclimbd.model.events import Noticed


def journal_file(lab, run):
    return lab.state / "journals" / str(os.getuid()) / f"{run}.db"


def counted(lab):
    """An agent that also keeps a tally of its calls."""
    tally = lab.shared / "calls"
    return f'echo "$HILLCLIMB_CANDIDATE" >> {tally}; {COUNTING_AGENT}', tally


def holding_once(lab, point, when):
    """Shell code that stops at the checkpoint, with a stray child, the first time only."""
    flag = lab.shared / "held"
    hold = point.hold("$$ $!")
    return f"if {when} && [ ! -e {flag} ]; then touch {flag}; setsid sleep 600 & {hold}; fi"


def assert_nothing_twice(lab, run):
    keys = Counter(
        (event["event"], event["search"], event["candidate"], event.get("seed"))
        for event in lab.client.events(run)
        if "candidate" in event
    )
    assert set(keys.values()) == {1}


def lengthen(lab, run):
    with closing(Journal(journal_file(lab, run))) as journal:
        journal.append([Noticed(text="filler")] * 5000, list(journal.replay())[-1].seq, 0)


def alter(lab, run, statement):
    with closing(connect(journal_file(lab, run))) as database:
        database.executescript(f"{statement}; {RENEW_CHECKSUMS}")


def at_once(connection, *calls):
    """Return the first reply to calls that reach the daemon in one piece."""
    requests = ({"id": method, "method": method, "params": params} for method, params in calls)
    return connection.send("\n".join(map(json.dumps, requests)).encode())


def test_a_killed_daemon_leaves_no_process_and_the_run_finishes_its_budget(lab):
    point = lab.checkpoint()
    last = '[ "$(cat solution.py)/$HILLCLIMB_REPLICATE_SEED/$XDG_A" = 12/1/new ]'
    as_submitted = '[ "$XDG_A$XDG_ONLY_DAEMON$VIRTUAL_ENV" = new/venv ]'
    lab.problem(
        f"{holding_once(lab, point, last)}; {as_submitted} && {ECHO_VERIFIER}", replicates=2
    )
    agent, tally = counted(lab)
    agent += '; [ "$HILLCLIMB_CANDIDATE" != c003 ] && [ "$HILLCLIMB_CANDIDATE" != c007 ]'
    lab.environment |= {"XDG_A": "new", "VIRTUAL_ENV": "/venv"}
    run = lab.submit(agent, evaluations=10, settings={"concurrency.parallel_replicates": 1})
    pids = map(int, point.reached().split())
    before = list(lab.client.events(run))

    lab.kill_daemon()
    assert not any(map(is_alive, pids))
    lab.environment |= {"XDG_A": "old", "VIRTUAL_ENV": "", "XDG_ONLY_DAEMON": "1"}
    status = lab.finish(run)

    assert (status["spent"]["evaluations"], status["best"]["score"]) == (10, 12)
    assert list(lab.client.events(run))[: len(before)] == before
    assert tally.read_text().split() == [f"c{number:03d}" for number in range(1, 13)]
    assert len(lab.replicates()) == 22
    assert_nothing_twice(lab, run)
    copy = Path(status["folder"], "searches/s1/journal.jsonl").read_text()
    assert copy.count("\n") == sum("search" in event for event in lab.client.events(run))
    assert not below(lab.state, "environment.json")


@pytest.mark.parametrize("victim", ["hc-runner", "hc-launcher", "hc-supervisor"])
@pytest.mark.parametrize("step", ["agent", "verifier"])
def test_killing_any_helper_costs_nothing(lab, victim, step):
    point = lab.checkpoint()
    hold = holding_once(lab, point, '[ "$(cat solution.py)" = 2 ]')
    lab.problem(f"{hold}; {ECHO_VERIFIER}" if step == "verifier" else ECHO_VERIFIER)
    run = lab.submit(f"{COUNTING_AGENT}; {hold}" if step == "agent" else COUNTING_AGENT, 3)
    pids = [int(pid) for pid in point.reached().split()]

    (process,) = lab.processes(victim)
    process.kill()
    if victim == "hc-launcher":
        point.release()
    status = lab.finish(run)

    assert not any(map(is_alive, pids))
    assert [each["score"] for each in lab.verdicts().values()] == [0, 1, 2, 3]
    assert status["spent"]["evaluations"] == 3
    assert_nothing_twice(lab, run)


def test_losing_the_launcher_and_then_a_supervisor_leaves_no_process(lab):
    point = lab.checkpoint()
    lab.problem(f"{holding_once(lab, point, 'true')}; {ECHO_VERIFIER}")
    run = lab.submit(evaluations=1)
    pids = [int(pid) for pid in point.reached().split()]
    for process in *lab.processes("hc-launcher"), *lab.processes("hc-supervisor"):
        process.kill()
        await_exit(process.pid)
    lab.await_event(run, "replicate")
    assert not any(map(is_alive, pids))


def test_sigterm_to_all_of_our_processes_leaves_none(lab):
    point = lab.checkpoint()
    lab.problem(f"{holding_once(lab, point, 'true')}; {ECHO_VERIFIER}")
    run = lab.submit(evaluations=1)
    pids = [int(pid) for pid in point.reached().split()]
    daemon = lab.daemon()
    ours = [daemon, *(each for each in daemon.children(True) if each.name().startswith("hc-"))]
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    await_exit(*pids, *(process.pid for process in ours))
    lab.finish(run)
    assert [each["score"] for each in lab.verdicts().values()] == [0, 1]


def test_a_failure_for_want_of_the_runtime_is_not_the_candidates(lab):
    (python := lab.root / "python").symlink_to(sys.executable)
    point = lab.checkpoint()
    lab.problem(f"{holding_once(lab, point, 'true')}; {PYTHON_VERIFIER}", baseline="print(3)")
    run = lab.submit(lab.writing("print(1)"), 1, {"paths.runtime_python": str(python)})
    point.reached()
    python.unlink()
    point.release()
    assert str(python) in lab.finish(run, "paused", reason_code="runtime_missing")["reason"]

    python.symlink_to(sys.executable)
    assert lab.json("resume", "--follow")["best"]["score"] == 3


def test_a_runner_that_cannot_start_pauses_its_run_and_spares_the_daemon(lab):
    lab.problem()
    point = lab.checkpoint()
    run = lab.submit(point.hold())
    point.reached()
    daemon, lifeline = lab.daemon(), lab.state / f"users/{os.getuid()}.lifeline"
    lifeline.unlink()
    lifeline.mkdir()
    lab.processes("hc-runner")[0].kill()
    lab.finish(run, "paused", reason_code="runner_cannot_start")
    assert lab.daemon() == daemon


def test_a_call_that_ends_just_as_the_daemon_dies_is_not_paid_for_again(lab):
    lab.problem()
    point = lab.checkpoint()
    agent, tally = counted(lab)
    run = lab.submit(f"{agent}; {holding_once(lab, point, 'true')}", evaluations=1)
    point.reached()

    daemon = lab.daemon()
    daemon.suspend()
    point.release()
    # The daemon is frozen, so no event can tell of the receipt.
    until(lambda: below(lab.state, "receipt-*"))
    daemon.kill()
    await_exit(daemon.pid)

    assert lab.finish(run)["best"]["score"] == 1
    assert tally.read_text() == "c001\n"
    assert_nothing_twice(lab, run)


def test_a_follower_outlives_a_crash(lab):
    point = lab.checkpoint()
    lab.problem()
    run = lab.submit(f"{COUNTING_AGENT}; {holding_once(lab, point, 'true')}", evaluations=2)
    point.reached()
    with lab.start("journal", run, "-f") as follower:
        lines = follower.stdout.readline()
        lab.kill_daemon()
        lines += follower.stdout.read()
    assert follower.returncode == 0
    assert lines == lab.command("journal", run).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_daemon_saves_the_best_and_charges_no_time(lab, number):
    point = lab.checkpoint()
    lab.problem(f"""{holding_once(lab, point, '[ "$(cat solution.py)" = 2 ]')}; {ECHO_VERIFIER}""")
    run = lab.submit(evaluations=2)
    point.reached()
    best = Path(lab.client.status(run)["best"]["path"])

    lab.kill_daemon(number)
    assert (best / "solution.py").read_text() == "1\n"
    assert not (lab.state / "hillclimbd.sock").exists()
    lab.finish(run)
    _, suspended, resumed, _ = lab.events("state")
    assert (suspended["state"], resumed["state"]) == ("queued", "running")
    assert resumed["elapsed_s"] == pytest.approx(suspended["elapsed_s"], abs=0.05)


def test_draining_lets_the_agent_call_finish_and_shows_everywhere(lab):
    lab.problem()
    point = lab.checkpoint()
    agent, tally = counted(lab)
    run = lab.submit(f"{agent}; {holding_once(lab, point, 'true')}", evaluations=1)
    point.reached()
    with lab.start("daemon", "stop", "--drain") as stopping:
        assert "hillclimb daemon stop" in stopping.stderr.readline()
        daemon = lab.json("daemon", "status")
        assert (daemon["draining"], daemon["agent_calls"]) == (True, 1)
        late = lab.client.submit("toy", {"agent_command": "true"})
        assert naming(late["warnings"], "--drain")
        lab.await_wait(late["run_id"], "draining")
        point.release()
        assert stopping.wait() == 0
    assert not is_alive(daemon["pid"])
    assert lab.finish(run)["best"]["score"] == 1
    assert tally.read_text() == "c001\n"


@pytest.mark.parametrize("graceful", [False, True])
def test_stop_and_resume(lab, graceful):
    point = lab.checkpoint()
    lab.problem(f"""{holding_once(lab, point, '[ "$(cat solution.py)" = 1 ]')}; {ECHO_VERIFIER}""")
    agent, tally = counted(lab)
    run = lab.submit(agent, evaluations=3)
    point.reached()
    assert "hillclimb set" in lab.refusal("FAILED_PRECONDITION", "resume")

    lab.command("stop", *["--graceful"] * graceful)
    point.release(graceful)
    stopped = lab.json("wait", code=2)
    assert (stopped["state"], stopped["spent"]["evaluations"]) == ("stopped", graceful)
    assert not below(lab.state, "environment.json")

    fixed = "concurrency.solution_cpus"
    assert fixed in lab.refusal("INVALID_ARGUMENT", "resume", "--set", f"{fixed}=2")
    assert lab.json("resume", "--follow")["spent"]["evaluations"] == 3
    extended = lab.json("resume", "--set", "budget.max_evaluations=4", "--follow")
    assert extended["best"]["score"] == 4
    assert tally.read_text().split() == ["c001", "c002", "c003", "c004"]
    assert_nothing_twice(lab, run)


def test_a_stop_outlasts_a_crash(lab):
    lab.problem()
    point = lab.checkpoint()
    run = lab.submit(point.hold())
    point.reached()
    lab.client.stop(run, graceful=True)
    lab.kill_daemon()
    lab.finish(run, "stopped")


def test_a_removed_folder_pauses_its_run_alone(lab):
    lab.problem()
    point = lab.checkpoint()
    doomed = lab.submit(f"{COUNTING_AGENT}; {point.hold()}")
    point.reached()
    folder = Path(lab.client.status(doomed)["folder"])
    shutil.move(folder, lab.root / "elsewhere")
    point.release()
    lab.finish(doomed, "paused", reason_code="folder_missing")
    lab.search(evaluations=1)


def test_a_torn_last_record_is_dropped_and_the_run_goes_on(lab):
    point = lab.checkpoint()
    lab.problem(f"""{holding_once(lab, point, '[ "$(cat solution.py)" = 2 ]')}; {ECHO_VERIFIER}""")
    agent, tally = counted(lab)
    run = lab.submit(agent, evaluations=3)
    point.reached()
    lab.kill_daemon()
    log = Path(f"{journal_file(lab, run)}-wal")
    os.truncate(log, log.stat().st_size - 2000)

    assert lab.finish(run)["best"]["score"] == 3
    assert tally.read_text().split() == ["c001", "c002", "c003"]
    assert_nothing_twice(lab, run)


@pytest.mark.parametrize("offset", [0, 8192, "in the schema", None])
def test_a_damaged_journal_is_named_and_kept_and_other_runs_load(lab, offset):
    lab.problem()
    damaged, healthy = (lab.search(evaluations=8)["run_id"] for _ in range(2))
    lab.client.stop_daemon()
    path = journal_file(lab, damaged)
    with path.open("r+b") as file:
        if offset is None:
            file.truncate()
        elif offset == "in the schema":
            file.seek(file.read().index(b"CREATE INDEX") + 7)
            file.write(b"\xff")
        else:
            file.seek(offset)
            file.write(bytes(8192))
    content = path.read_bytes()

    assert str(path) in lab.finish(damaged, "failed", reason_code="journal_damaged")["reason"]
    with raising(FailedPrecondition, path, reason_code="journal_damaged"):
        lab.client.resume(damaged)
    assert damaged in lab.command("list").stdout
    assert lab.finish(healthy)["best"]["score"] == 8
    assert path.read_bytes() == content


def test_the_daemon_goes_on_serving_while_it_replays_a_long_journal(lab):
    lab.problem()
    run = lab.search(evaluations=1)["run_id"]
    lengthen(lab, run)
    # Damage at the very end shows when the replay is over.
    alter(lab, run, "UPDATE events SET body = '' WHERE seq = (SELECT max(seq) FROM events)")

    with closing(lab.connect()) as connection:
        first = at_once(connection, ("resume", {"run": run, "environment": {}}), ("status", {}))
        assert first["result"]["state"] == "completed"
        assert connection.receive()["error"]["data"]["reason_code"] == "journal_damaged"

    lab.client.stop_daemon()
    lab.finish(run, "failed", reason_code="journal_damaged")
    log = (lab.state / "hillclimbd.log").read_text()
    assert log.rindex("ready") < log.index("journal unreadable")


def test_stopping_all_includes_a_run_that_is_being_resumed(lab):
    lab.problem()
    lab.client.stop(run := lab.submit("sleep 600"))
    lengthen(lab, run)
    with closing(lab.connect()) as connection:
        resume = "resume", {"run": run, "environment": lab.environment}
        replies = [at_once(connection, resume, ("stop", {"all": True})), connection.receive()]
    assert [each["id"] for each in replies] == ["resume", "stop"]
    assert [each["state"] for each in replies[1]["result"]["runs"]] == ["stopped"]


def test_a_run_that_cannot_wake_spares_the_daemon_and_other_runs_and_can_be_removed(lab):
    lab.problem()
    overdue, due = (lab.search(evaluations=1)["run_id"] for _ in range(2))
    lab.client.stop_daemon()
    for run, resume_at in (overdue, 1), (due, time.time() + 3600):
        paused = f"json_set(status, '$.state', 'paused', '$.resume_at', {resume_at})"
        alter(lab, run, f"UPDATE run SET status = {paused}")
        alter(lab, run, "UPDATE events SET body = replace(body, 'c001', 'c091') WHERE seq % 2")

    live = lab.submit("sleep 600")
    with raising(HillclimbError, reason_code="bug"):
        lab.client.stop_all(graceful=False)
    lab.finish(live, "stopped")
    for run in overdue, due:
        status = lab.finish(run, "paused")
        assert (status["resume_at"], status["reason_code"]) == (None, "cannot_resume")
        lab.client.remove(run)
    assert lab.client.daemon_status()["active_runs"] == 0
    log = lab.state / "hillclimbd.log"
    assert log.read_text().count("KeyError: ") == 2
    log.write_text("")


@pytest.fixture
def three_active_runs(lab):
    lab.configure(limits={"max_active_runs": 1})
    lab.problem()
    runs = [lab.submit("sleep 600", queue=True) for _ in range(3)]
    lab.client.stop_daemon()
    return runs


def test_an_older_format_is_backed_up_and_migrated(lab, three_active_runs):
    next_release = JournalFolder(
        lab.state / "journals", [*schema.MIGRATIONS, "ALTER TABLE run ADD x;"]
    )
    found = []
    for entry in next_release.entries():
        with closing(next_release.open(entry.path)) as journal:
            found.append((journal.header()[0].context.run_id, list(journal.replay())[-1].state))
        (backup,) = entry.path.parent.glob(f"{entry.path.name}.v*.backup")
        for path, step in (backup, 0), (entry.path, 1):
            with closing(sqlite3.connect(path)) as database:
                assert schema.version_of(database) == len(schema.MIGRATIONS) + step
    assert sorted(found) == [(run, "queued") for run in sorted(three_active_runs)]


def test_a_migration_that_fails_changes_nothing(lab, three_active_runs):
    broken = JournalFolder(
        lab.state / "journals", [*schema.MIGRATIONS, "DELETE FROM events; nonsense;"]
    )
    with pytest.raises(FailedPrecondition):
        broken.open(broken.entries()[0].path)
    assert len(lab.client.runs()) == 3
    assert all(lab.events("state", run) for run in three_active_runs)


def test_a_newer_format_is_refused_untouched(lab, three_active_runs):
    path = journal_file(lab, three_active_runs[1])
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    before = {each: each.read_bytes() for each in path.parent.glob("*.db")}
    with raising(FailedPrecondition, path, " 99"):
        lab.client.runs()
    assert {each: each.read_bytes() for each in path.parent.glob("*.db")} == before
