"""Work gets only GPUs that its caller's CUDA_VISIBLE_DEVICES names."""

import sys
import time

import pytest
from harness import ECHO_VERIFIER, PATIENCE_S, needs_two_cpus, strict_json
from scripted_model import UsageWindow
from workstation import workstation

UUIDS = "GPU-aa11", "GPU-bb22", "GPU-cc33", "GPU-dd44"
ONE_GPU = "--solution-gpus", 1
WITH_GPU = {"concurrency.solution_gpus": 1}
PRINT_GPUS = "sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"'
# The score is the index of the GPU, or -1 for none.
GPU_VERIFIER = 'echo "${CUDA_VISIBLE_DEVICES:--1}" > "$HILLCLIMB_RESULT"'


@pytest.fixture
def lab(lab):
    lab.fake_gpus(*UUIDS)
    lab.problem(GPU_VERIFIER)
    return lab


def seeing(value):
    return {"environment": {} if value is None else {"CUDA_VISIBLE_DEVICES": value}}


def gpus_used(lab, skip=0):
    return {gpu for each in lab.events("replicate")[skip:] for gpu in each["gpus"]}


def test_verify_and_exec_keep_to_the_named_gpus(lab):
    for value, allowed in {
        "2,3": {2, 3},
        None: {0, 1, 2, 3},
        "GPU-dd44": {3},
        "GPU-b": {1},
        "7, 02": {2},
        "3,-1,0": {3},
    }.items():
        assert lab.json("verify", "toy", *ONE_GPU, **seeing(value))["score"] in allowed
        assert int(lab.command("exec", "--gpus", 1, *PRINT_GPUS, **seeing(value)).stdout) in allowed
    assert lab.command("exec", "--gpus", 2, *PRINT_GPUS, **seeing("1,GPU-d")).stdout == "1,3\n"
    assert lab.json("verify", "toy", **seeing("2"))["score"] == -1

    lab.configure(gpus={"devices": list(UUIDS)})
    lab.client.reload_daemon()
    assert lab.command("exec", "--gpus", 1, *PRINT_GPUS, **seeing("2")).stdout == "GPU-cc33\n"


def test_compare_keeps_to_the_named_gpus(lab):
    lab.problem(f'echo "$CUDA_VISIBLE_DEVICES" >> {lab.shared}/seen; {ECHO_VERIFIER}')
    lab.folder(".", {"a.py": "1", "b.py": "2"})
    flags = "--problem", "toy", "--pairs", 3, "--set", "concurrency.solution_gpus=1"
    lab.command("compare", *flags, "a.py", "b.py", **seeing("3"))
    assert set((lab.shared / "seen").read_text().split()) == {"3"}


@pytest.mark.parametrize(
    ("value", "asked"), [("", 1), ("-1", 1), ("9", 1), ("GPU-ee", 1), ("2", 2), ("2,GPU-cc33", 2)]
)
def test_too_few_gpus_are_refused_with_the_cause_and_the_fix(lab, value, asked):
    for command in (
        ("verify", "toy", "--solution-gpus", asked),
        ("submit", "toy", "--agent-command", "echo", "--solution-gpus", asked),
        ("exec", "--gpus", asked, "echo"),
    ):
        refusal = lab.command(*command, code=1, **seeing(value)).stderr
        assert refusal.startswith("INVALID_ARGUMENT")
        assert "CUDA_VISIBLE_DEVICES" in refusal
        assert "unset it" in refusal
    assert lab.json("verify", "toy", **seeing(value))["score"] == -1


def test_a_run_keeps_its_gpus_through_set_and_a_crash_and_resume_takes_the_present_ones(lab):
    point = lab.checkpoint()
    agent = f'{point.hold()}; echo "$HILLCLIMB_CANDIDATE" > solution.py'
    flags = "--agent-command", agent, "--max-evaluations", 1, "--parallel-agents", 1
    run = lab.json("submit", "toy", *flags, *ONE_GPU, **seeing("2"))["run_id"]
    point.reached()
    lab.command("set", run, "budget.total_s=1h", **seeing("0"))
    lab.kill_daemon()
    lab.client.start_daemon()
    point.reached()
    point.release(3)
    lab.finish(run)
    assert gpus_used(lab) == {"2"}

    for evaluations, value, expected in (2, "3", "3"), (3, None, "0"):
        before, more = len(lab.events("replicate")), f"budget.max_evaluations={evaluations}"
        refused = lab.command("resume", run, "--set", more, code=1, **seeing(""))
        assert "CUDA_VISIBLE_DEVICES" in refused.stderr
        lab.command("resume", run, "--set", more, **seeing(value))
        lab.finish(run)
        assert gpus_used(lab, skip=before) == {expected}


def test_a_run_that_resumes_by_itself_keeps_its_gpus(lab, model):
    usual = model.script
    model.script = lambda call: usual(call) if call.number > 1 else UsageWindow(time.time() + 2)
    lab.environment |= {"CUDA_VISIBLE_DEVICES": "2", "OPENAI_API_KEY": "sk-made-up"}
    settings = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    run = lab.submit(None, 1, settings | WITH_GPU | {"concurrency.parallel_agents": 1})
    model.wait_for_requests(2)
    lab.finish(run)
    assert gpus_used(lab) == {"2"}


def test_an_admins_resume_keeps_the_owners_gpus():
    with workstation() as machine:
        machine.configure(gpus={"devices": [0, 1, 2]})
        machine.command("daemon", "reload")
        (alice := machine.alice).problem(GPU_VERIFIER)
        agent = 'echo "$HILLCLIMB_CANDIDATE" > solution.py'
        run = alice.submit(agent, "--max-evaluations", 1, *ONE_GPU, **seeing("2"))
        alice.command("wait", run)
        machine.dora.command("resume", run, "--set", "budget.max_evaluations=2", **seeing("1"))
        assert alice.json("wait", run)["spent"]["evaluations"] == 2
        assert {gpu for each in machine.events("replicate", run) for gpu in each["gpus"]} == {"2"}


@needs_two_cpus
def test_a_wait_for_one_gpu_does_not_hold_up_another(lab):
    point = lab.checkpoint()
    with lab.start("exec", "--gpus", 1, "sh", "-c", point.hold(), **seeing("2")):
        point.reached()
        with lab.start("exec", "--gpus", 1, *PRINT_GPUS, **seeing("2")) as waiter:
            assert "waiting for 1 GPU" in waiter.stderr.readline()
            assert lab.command("exec", "--gpus", 1, *PRINT_GPUS, **seeing("3")).stdout == "3\n"
            point.release()
            assert waiter.communicate(timeout=PATIENCE_S)[0] == "2\n"


@needs_two_cpus
@pytest.mark.parametrize(("value", "held", "expected"), [("2,3", 1, 3), ("2", 0, 2), (None, 1, 1)])
def test_work_that_an_exec_starts_chooses_among_the_callers_gpus(lab, value, held, expected):
    verify = sys.executable, "-m", "hillclimb_client", "verify", "toy", *ONE_GPU, "--json"
    output = lab.command("exec", "--gpus", held, *verify, **seeing(value)).stdout
    assert strict_json(output)["score"] == expected
