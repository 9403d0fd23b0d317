"""Memory, GPUs and outside load."""

import math
import os

import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    assert_names,
    most_at_once,
    needs_two_cpus,
    outside_load,
)
from machines import machine

from hillclimbd.daemon.host.accounts import user_name
from hillclimbd.daemon.host.load import LoadWatch
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.scheduler.service import Scheduler
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.settings import Needs
from hillclimbd.system.cpu_times import CpuTimes

SHARING = """
import os, time
shared = bytearray(b"x") * (30 << 20)
children = [os.fork() or (time.sleep(0.4), os._exit(0)) for _ in range(4)]
print(len([os.wait() for _ in children]))
"""
GROWING = """
import os, time
for _ in range(4):
    if not os.fork():
        own = bytearray(b"x") * (30 << 20)
        time.sleep(600)
os.wait()
"""


def test_a_crash_and_too_much_memory_have_causes_of_their_own(lab):
    lab.problem(PYTHON_VERIFIER, baseline="print(0)")
    greedy = 'print(len(b"x" * (256 << 20)))'
    agent = lab.writing("import os; os.abort()", greedy, GROWING, SHARING, "print(9)")
    status = lab.search(agent, evaluations=5, settings={"concurrency.solution_memory": "64M"})
    replicates = lab.replicates()[1:]
    causes = [each["cause"] for each in replicates]
    assert causes == ["crash", "out_of_memory", "out_of_memory", None, None]
    assert_names(replicates[1]["error"], "verifier", "memory", "64 MiB")
    assert "64 MiB of memory" in (lab.candidate_folder(status, "c001") / "prompt.md").read_text()
    assert status["best"]["score"] == 9


@needs_two_cpus
def test_memory_is_reserved(lab):
    lab.configure(memory={"limit": "1G"})
    point = lab.checkpoint()
    lab.problem(f"{point.hold()}; {ECHO_VERIFIER}", replicates=2)
    flags = "toy", "--agent-command", COUNTING_AGENT, "--solution-memory"
    assert_names(
        lab.refusal("INVALID_ARGUMENT", "run", *flags, "2G"), "2 GiB", "memory.limit", "1 GiB"
    )
    assert_names(lab.refusal("INVALID_ARGUMENT", "run", *flags, "4096"), "solution_memory", "unit")
    assert "1 verifier will run at once" in lab.command("run", *flags, "600M").stderr
    point.reached()
    lab.await_wait("latest", "memory")
    ledger = lab.client.ps()
    assert ledger["memory"] == {"reserved_bytes": 600 << 20, "limit_bytes": 1 << 30}
    assert sum(core["holder"] is not None for core in ledger["cores"]) == 1
    assert "Memory: 600 MiB of 1 GiB reserved" in lab.command("ps").stdout


@needs_two_cpus
def test_gpus_are_found_and_leased_exclusively(lab):
    listing = lab.root / "bin/nvidia-smi"
    listing.write_text("#!/bin/sh\necho 0; echo 1\n")
    listing.chmod(0o755)
    point = lab.checkpoint()
    seen = point.hold("[$CUDA_VISIBLE_DEVICES]")
    lab.problem(f"{seen}; {ECHO_VERIFIER}", replicates=2)
    lab.environment["CUDA_VISIBLE_DEVICES"] = "0,1,GPU-abc"

    run = lab.submit(seen, settings={"concurrency.solution_gpus": 1})
    assert {point.reached(), point.reached()} == {"[0]", "[1]"}
    assert "GPUs: 2 of 2 leased" in lab.command("ps").stdout
    point.release(2)
    assert point.reached() == "[]"  # The agent.
    assert sorted(each["gpus"] for each in lab.replicates()) == [["0"], ["1"]]
    lab.client.stop(run)

    lab.configure(gpus={"devices": ["GPU-abc"]})
    lab.command("daemon", "reload")
    assert lab.json("doctor")["gpus"] == ["GPU-abc"]
    too_many = lab.refusal("INVALID_ARGUMENT", "verify", "toy", "--solution-gpus", 2)
    assert_names(too_many, "2 GPUs", " 1,", "gpus.devices")
    run = lab.submit(settings={"concurrency.solution_gpus": 1})
    assert point.reached() == "[GPU-abc]"
    lab.await_wait(run, "gpus")
    lab.client.stop(run)

    assert "--solution-gpus" in lab.command("submit", "toy", "--agent-command", "true").stderr
    assert point.reached() == "[]"


@pytest.mark.parametrize(("policy", "discarded"), [("flag", 0), ("retry", 2)])
def test_outside_load_is_flagged_and_measured_again_on_request(lab, policy, discarded):
    lab.configure(cores={"allowed": CPUS[:1]})
    lab.problem(f"sleep 0.3; {ECHO_VERIFIER}", evaluation={"on_disturbance": policy})
    with outside_load(CPUS[0]):
        status = lab.search(evaluations=1)
    replicates = [each for each in lab.events("replicate") if each["candidate"] == "c001"]
    replicates = [each for each in replicates if each["split"] == "validation"]
    assert [each["discarded"] for each in replicates] == [True] * discarded + [False]
    assert all("disturbed" in each["flags"] and each["outside_cpu_s"] > 0 for each in replicates)
    assert (status["spent"]["evaluations"], status["best"]["score"]) == (1, 1)
    assert lab.json("show", "c001")["marks"] == ["disturbed"]
    assert "disturbed" in lab.command("status").stdout
    assert lab.client.ps()["cores"][0]["busy"]


@needs_two_cpus
@pytest.mark.parametrize("loaded", CPUS)
def test_a_busy_core_is_noticed_before_the_first_lease(lab, loaded):
    point = lab.checkpoint()
    lab.problem(f"{point.hold()}; {ECHO_VERIFIER}", evaluation={"on_disturbance": "flag"})
    with outside_load(loaded), lab.start("verify", "toy"):
        point.reached()
        cores = lab.client.ps()["cores"]
        point.release()
    busy = {core["cpus"][0]: core["busy"] for core in cores}
    assert busy[loaded]
    # Other tests may keep both busy. The next test has the choice without them.
    assert [core["busy"] for core in cores if core["holder"]] == [all(busy.values())]


@pytest.mark.parametrize("loaded", [0, 1])
async def test_a_lease_goes_to_the_core_that_is_not_busy(monkeypatch, loaded):
    monkeypatch.setattr(CpuTimes, "busy_s_since", lambda _: {loaded: math.inf})
    scheduler = Scheduler(machine(2), MachineSettings())
    await LoadWatch(scheduler.allocator).measure(1)
    with scheduler.lease(Owner("a", "run", "s1"), Needs(1), "verifier") as lease:
        assert (await lease.granted()).cores == [1 - loaded]


@needs_two_cpus
def test_an_isolated_replicate_has_the_machine_to_itself(lab, model):
    timed = "import os, time; time.sleep(0.1); print(len(os.sched_getaffinity(0)))"
    lab.problem(f"sleep 0.05; {ECHO_VERIFIER}")
    lab.problem(PYTHON_VERIFIER, timed, "timed", replicates=3, evaluation={"isolation": "machine"})
    direct = {"agent": "openai", "model": "m", "base_url": model.url + "/v1"}
    others = [lab.submit(f"sleep 0.1; {COUNTING_AGENT}"), lab.submit(None, settings=direct)]
    for run in others:
        lab.await_event(run, "attempt")
    verified = lab.json("verify", "timed")
    # Both had work to do all along, so only the isolation kept it apart from the replicates.
    last_at = max(each["ended_at"] for each in verified["replicates"])
    for run in others:
        events = lab.client.events(run, follow=True)
        assert any(event.get("started_at", 0) > last_at for event in events)
    lab.command("stop", "--all")

    assert verified["scores"] == [1, 1, 1]
    work = [e for run in others for kind in ("attempt", "replicate") for e in lab.events(kind, run)]
    for alone in verified["replicates"]:
        rest = work + [each for each in verified["replicates"] if each is not alone]
        assert all(most_at_once([alone, other]) == 1 for other in rest)

    lab.configure(users={user_name(os.getuid()): {"max_cores": 1}})
    lab.command("daemon", "reload")
    assert f"users.{user_name(os.getuid())}.max_cores" in lab.refusal(
        "INVALID_ARGUMENT", "verify", "timed"
    )


def test_a_mapped_file_is_not_the_solutions_memory(lab):
    with (data := lab.shared / "data").open("wb") as file:
        file.write(b"x" * (96 << 20))
    mapped = f"mmap.mmap(os.open('{data}', os.O_RDONLY), 0, prot=mmap.PROT_READ)"
    lab.problem(PYTHON_VERIFIER, baseline=f"import mmap, os; print(len({mapped}[::4096]))")
    assert lab.json("verify", "toy", "--solution-memory", "32M")["score"] == 96 << 8
    data.unlink()
