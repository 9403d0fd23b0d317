"""Interruptions at moments that chance seldom meets, so the test picks them."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from harness import COUNTING_AGENT, ECHO_VERIFIER, until
from scripted_model import Fail
from workload import KEY, assert_nothing_held, await_admissions, in_long_form, long_only

from hillclimb_client.protocol.errors import Unavailable

# Once it is armed, the runner kills the victim as it is about to do `deed` to a matching path.
TRAP = """
import fnmatch, os, signal, sys

def spring(event, arguments):
    if event == {deed!r} and fnmatch.filter(map(str, arguments), {path!r}):
        if os.path.exists({armed!r}):
            os.remove({armed!r})
            os.kill(os.getppid() if {victim!r} == "daemon" else os.getpid(), signal.SIGKILL)

if "hillclimbd.runner" in sys.orig_argv:
    sys.addaudithook(spring)
"""


def set_trap(lab, victim, deed, path):
    """Return the file that arms it."""
    armed = lab.root / "armed"
    trap = TRAP.format(victim=victim, deed=deed, path=path, armed=str(armed))
    site = lab.folder("trap", {"sitecustomize.py": trap})
    lab.environment |= {"PYTHONPATH": str(site), "MY_API_KEY": KEY}
    return armed


@pytest.mark.parametrize("victim", [in_long_form("daemon"), "runner"])
def test_the_keys_of_a_submit_or_a_resume_that_is_cut_short_are_swept(lab, victim):
    armed = set_trap(lab, victim, "os.rename", "*/environment.json")
    lab.problem()
    run = lab.search(evaluations=1)["run_id"]
    more = {"budget.max_evaluations": 2}
    for request in lab.submit, lambda: lab.client.resume(run, settings=more):
        armed.touch()
        with pytest.raises(Unavailable):
            request()
        assert [(each["run_id"], each["state"]) for each in lab.client.runs()] == [
            (run, "completed")
        ]
        await_admissions(lab)
        assert_nothing_held(lab)
    lab.client.resume(run, settings=more)
    assert lab.finish(run)["best"]["score"] == 2


@long_only
def test_a_run_completes_if_the_daemon_dies_between_its_keys_and_its_last_event(lab):
    (armed := set_trap(lab, "daemon", "os.rmdir", "*/users/*/runs/*-toy")).touch()
    lab.problem()
    assert lab.search(COUNTING_AGENT, evaluations=1)["best"]["score"] == 1
    assert not armed.exists()
    assert [event["state"] for event in lab.events("state")] == ["running", "completed"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_paid_candidate_outlasts_a_signal_in_its_verifier_with_a_call_backing_off(
    lab, model, number
):
    point, go_on = lab.checkpoint(), lab.shared / "go-on"
    spin = f"{point.tell()}; until [ -e {go_on} ]; do :; done"
    lab.problem(f'[ "$(cat solution.py)" = 0 ] || {{ {spin}; }}; {ECHO_VERIFIER}')
    usual, refusal = model.script, Fail(429, headers={"Retry-After": "600"})
    model.script = lambda request: usual(request) if request.number == 1 else refusal
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1", "concurrency": 2}
    run = lab.submit(None, 2, direct | {"price": {"input": 1, "output": 1}})
    best = Path(lab.await_wait(run, "provider")["best"]["path"], "solution.py")
    point.reached()
    until(best.exists)

    lab.kill_daemon(number)
    assert best.read_text() == "0\n"
    go_on.touch()
    lab.await_event(run, "candidate", score=1)
    spent = lab.client.stop(run)["spent"]
    assert spent == pytest.approx({"evaluations": 1, "tokens": 120, "cost_usd": 120 / 1e6})


@long_only
def test_a_runtime_build_outlasts_interruptions_and_leaves_only_the_runtime(lab):
    runtimes = lab.root / "cache/runtimes"
    lab.user_config.unlink()
    lab.environment |= {"HILLCLIMB_CACHE_DIR": str(runtimes.parent), "UV_OFFLINE": "1"}
    # uv waits for the end of this file.
    os.mkfifo(pipe := lab.shared / "more.txt")
    lab.folder("problems/toy", {"needs.txt": f"--no-index\n-r {pipe}"})
    lab.problem(requirements="needs.txt")
    daemon = lab.client.start_daemon()["pid"]

    with closing(lab.connect()) as client:
        client.post("verify", project=str(lab.project), environment=lab.environment, problem="toy")
        with pipe.open("w"):
            client.close()
            assert_nothing_held(lab)
    run = lab.submit(evaluations=1)
    with pipe.open("w"):
        assert lab.client.stop(run)["state"] == "stopped"
    assert (lab.daemon().pid, list(runtimes.iterdir())) == (daemon, [])

    lab.client.resume(run)
    with pipe.open("w"):
        lab.kill_daemon()
    lab.client.start_daemon()
    with pipe.open("w"):
        pipe.unlink()
        pipe.touch()
        lab.processes("hc-runner")[0].kill()
        assert lab.finish(run)["best"]["score"] == 1
    assert sorted(path.is_symlink() for path in runtimes.iterdir()) == [False, True]
