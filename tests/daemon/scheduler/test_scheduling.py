"""Slots, leases and the floor, seen from outside."""

import os

import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    SHELL_VERIFIER,
    assert_names,
    most_at_once,
    needs_two_cpus,
    own_daemon,
    shared_daemon,
)

from hillclimb_client.client import Client

pytestmark = shared_daemon


@own_daemon
@needs_two_cpus
def test_runs_from_different_folders_share_the_slots_and_no_core(lab):
    lab.configure(concurrency={"machine_max_agents": 2})
    problem = lab.problem(f"sleep 0.05; {ECHO_VERIFIER}", replicates=3)
    runs = []
    for name in "one", "two":
        (folder := lab.root / name).mkdir()
        (folder / "hillclimb.yaml").write_text("concurrency: {machine_max_agents: 50}")
        settings = {
            "agent_command": f"sleep 0.2; {COUNTING_AGENT}",
            "concurrency.parallel_agents": 4,
            "budget.max_evaluations": 6,
        }
        started = Client(str(folder), lab.environment).submit(str(problem), settings)
        assert any(
            "machine_max_agents" in w and "hillclimbd.yaml" in w for w in started["warnings"]
        )
        runs.append(started["run_id"])
    for run in runs:
        lab.finish(run)

    assert most_at_once([event for run in runs for event in lab.events("attempt", run)]) == 2
    replicates = [event for run in runs for event in lab.events("replicate", run)]
    for cpu in CPUS:
        assert most_at_once([event for event in replicates if event["cores"] == [cpu]]) == 1


@own_daemon
def test_two_searches_on_one_slot_alternate(lab):
    lab.configure(concurrency={"machine_max_agents": 1})
    lab.problem()
    settings = {"concurrency.parallel_searches": 2, "concurrency.parallel_agents": 2}
    lab.search(f"sleep 0.4; {COUNTING_AGENT}", evaluations=5, settings=settings)
    order = [event["search"] for event in lab.events("attempt")]
    assert order in (["s1", "s2"] * 5, ["s2", "s1"] * 5)


@needs_two_cpus
@pytest.mark.parametrize(("parallel_replicates", "at_once"), [(0, 2), (1, 1)])
def test_replicates_at_once(lab, parallel_replicates, at_once):
    lab.problem(f"sleep 0.3; {ECHO_VERIFIER}", replicates=4)
    verified = lab.json("verify", "toy", "--parallel-replicates", parallel_replicates)
    assert most_at_once(verified["replicates"]) == at_once


@needs_two_cpus
def test_one_failed_replicate_cancels_the_rest(lab):
    # A failure under load is measured again, and the third seed may then have its turn first.
    failing = '[ "$HILLCLIMB_REPLICATE_SEED" != 0 ] || sleep 600; exit 1'
    lab.problem(SHELL_VERIFIER, baseline='echo 0 > "$HILLCLIMB_RESULT"', replicates=3)
    lab.search(lab.writing(failing), evaluations=1)
    assert [e["seed"] for e in lab.replicates() if e["candidate"] == "c001"] in ([1], [2])
    assert lab.verdicts()["c001"]["status"] == "buggy"


@own_daemon
@needs_two_cpus
def test_agents_keep_off_the_verifiers_core_and_waiters_are_shown(lab):
    lab.configure(concurrency={"machine_max_agents": 1})
    agents, verifiers = lab.checkpoint(), lab.checkpoint()
    lab.problem()
    lab.problem(f"{verifiers.hold()}; {ECHO_VERIFIER}", name="slow", replicates=2)
    first = lab.submit(agents.hold(), settings={"concurrency.parallel_agents": 3})
    agent = int(agents.reached())
    second = lab.submit(problem="slow")
    verifier = int(verifiers.reached())

    ledger = lab.json("ps")
    held = {core["holder"]["purpose"]: set(core["cpus"]) for core in ledger["cores"]}
    assert held == {
        "the agents' floor": os.sched_getaffinity(agent),
        "c000 verifier, seed 0": os.sched_getaffinity(verifier),
    }
    assert ledger["pid"] == lab.daemon().pid
    assert [ledger["agents"][key] for key in ("used", "limit", "waiting")] == [1, 1, 2]
    assert sorted((each["wait_code"], each["place"]) for each in ledger["queue"]) == [
        ("agent_slot", 1),
        ("agent_slot", 2),
        ("cores", 1),
    ]
    assert "waits for an agent slot, number 2 in the queue" in lab.command("status", first).stdout
    assert "waits for a core, number 1 in the queue" in lab.command("status", second).stdout
    assert "1 of 1 slots used, 2 waiting" in lab.command("ps").stdout

    lab.command("stop", "--all")
    ledger = lab.json("ps")
    assert (ledger["agents"]["used"], ledger["queue"]) == (0, [])
    assert [core["holder"] for core in ledger["cores"]] == [None, None]


@own_daemon
def test_waiting_is_shown_and_counts_against_no_timeout(lab):
    lab.configure(cores={"allowed": CPUS[:1]})
    lab.problem(f"sleep 1; {ECHO_VERIFIER}", time_limit_s=2.5)
    status = lab.search(evaluations=1, settings={"concurrency.parallel_searches": 4})
    replicates = lab.events("replicate")
    assert max(event["queued_s"] for event in replicates) > 2.5
    assert all(event["score"] is not None and event["wall_s"] < 2.5 for event in replicates)
    assert max(search["waited_s"] for search in status["searches"]) > 2.5


@needs_two_cpus
def test_a_lease_of_every_core_takes_turns_with_the_agents(lab):
    solution = (
        "import os; print(len(os.sched_getaffinity(0)) * int(os.environ['HILLCLIMB_CPUS']))\n"
    )
    lab.problem(PYTHON_VERIFIER, baseline=solution)
    settings = {"concurrency.solution_cpus": 2, "concurrency.parallel_agents": 3}
    lab.search('echo "# $HILLCLIMB_CANDIDATE" >> solution.py', evaluations=6, settings=settings)
    replicates = lab.events("replicate")
    assert {(each["score"], tuple(each["cores"])) for each in replicates} == {(4, tuple(CPUS))}
    for attempt in lab.events("attempt"):
        assert most_at_once([attempt, *replicates]) == 1


def test_submit_shows_the_arithmetic_and_refuses_what_can_never_fit(lab):
    lab.problem()
    common = "toy", "--agent-command", COUNTING_AGENT, "--max-evaluations", 1
    done = lab.command(
        "submit", *common, "--parallel-searches", 2, "--parallel-agents", 3, "--json"
    )
    assert "2 searches × 3 agents × 1 replicate × 1 CPU = 6 cores" in done.stderr
    assert "= 6 cores" in done.stdout
    refused = lab.command("submit", *common, "--solution-cpus", 3, code=1)
    assert_names(
        refused.stderr, "INVALID_ARGUMENT", "concurrency.solution_cpus", "3 cores", f" {len(CPUS)} "
    )
    assert (
        "limits.max_concurrency"
        in lab.command("submit", *common, "--parallel-agents", 31, code=1).stderr
    )


def test_the_31st_active_run_is_refused_or_waits_its_turn(lab):
    lab.problem()
    stopped = lab.submit("sleep 600")
    lab.client.stop(stopped)
    running = [lab.submit("sleep 600") for _ in range(30)]

    arguments = "submit", "toy", "--agent-command", "sleep 600"
    assert lab.command(*arguments, code=4).stderr.startswith("RESOURCE_EXHAUSTED: ")
    assert "max_active_runs" in lab.command("resume", stopped, code=4).stderr
    queued = lab.json(*arguments, "--queue")
    assert (queued["state"], queued["elapsed_s"]) == ("queued", 0)
    assert (queued["reason_code"], " 1 " in queued["reason"]) == ("run_limit", True)
    lab.client.stop(running[0])
    lab.await_event(queued["run_id"], "state", state="running")


@own_daemon
@needs_two_cpus
def test_a_reload_applies_to_live_work_and_a_bad_file_changes_nothing(lab):
    lab.configure(concurrency={"machine_max_agents": 1})
    lab.problem()
    agents = lab.checkpoint()
    lab.submit(agents.hold(), settings={"concurrency.parallel_agents": 2})
    agents.reached()
    wide = lab.submit(settings={"concurrency.solution_cpus": 2})
    lab.await_event(wide, "opened")

    lab.configure(concurrency={"machine_max_agent": 2})
    assert "concurrency.machine_max_agents" in lab.refusal("INVALID_ARGUMENT", "daemon", "reload")
    assert lab.client.ps()["agents"]["limit"] == 1

    lab.configure(concurrency={"machine_max_agents": 2}, cores={"allowed": CPUS[:1]})
    lab.command("daemon", "reload")
    paused = lab.finish(wide, "paused", reason_code="failed_precondition")
    assert_names(paused["reason"], "concurrency.solution_cpus", "2 cores", " 1 ")
    assert lab.client.ps()["agents"]["limit"] == 2


@own_daemon
def test_without_pinning_leases_are_counted_but_not_enforced(lab):
    lab.configure(cores={"pinning": False})
    lab.problem(PYTHON_VERIFIER, baseline="import os; print(len(os.sched_getaffinity(0)))")
    assert lab.json("verify", "toy")["score"] == len(os.sched_getaffinity(0))
