"""`Client.climb`, from a script and from a Jupyter kernel."""

import json
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
from harness import PATIENCE_S, REPOSITORY, assert_names, in_both_sandboxes, raising
from jupyter_client.manager import start_new_kernel

from hillclimb_client import FailedPrecondition, InvalidArgument

SCRIPT = """
import functools, json, os, sys
import numpy as np
from hillclimb_client import Client
from helpers import distance

OFFSET = np.float32(1)

def shifted(x):
    return x + OFFSET

def main():
    factor, wanted = 2, np.array([7.0, 9.0])

    @functools.cache
    def guess(n):
        return guess(n - 1) if n else shifted(np.array([0, 1]) * factor)

    def evaluate(function):
        assert os.getpid() != caller and len(os.sched_getaffinity(0)) == 1
        weight = float(open("weight.txt").read())
        errors = [weight * (lambda: distance(function(3), wanted))()]
        return {"score": errors[0], "size": np.int64(2)}

    caller = os.getpid()
    settings = json.loads(sys.argv[1]) | {"evaluation": {"min_improvement": 0.5}}
    result = Client().climb(guess, evaluate, higher_is_better=False, settings=settings)
    json.dump(result, sys.stderr)

main()
"""
HELPERS = "def distance(a, b):\n    return abs(a - b).sum()\n"


def by_command(command, evaluations=1):
    return {"agent_command": command, "budget.max_evaluations": evaluations, "greedy.drafts": 0}


@contextmanager
def kernel(lab):
    lab.client.start_daemon()
    environment = lab.environment | {"JUPYTER_RUNTIME_DIR": str(lab.root)}
    manager, client = start_new_kernel(env=environment, cwd=lab.project, stderr=subprocess.DEVNULL)
    try:
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def outputs(client, request):
    """Return what a cell printed, with the name of any exception."""
    text = ""
    while True:
        message = client.get_iopub_msg(timeout=2 * PATIENCE_S)
        content = message["content"]
        if message["parent_header"].get("msg_id") == request:
            text += content.get("text", "") + content.get("ename", "") + content.get("evalue", "")
            if content.get("execution_state") == "idle":
                return text


@in_both_sandboxes
def test_a_script_sends_its_closures_data_modules_and_files(lab, namespaces):
    lab.folder("", {"main.py": SCRIPT, "helpers.py": HELPERS, "weight.txt": "10"})
    lab.user_config.unlink()  # It names an interpreter.
    lab.start_daemon()
    settings = by_command("sed -i 's/\\[0, 1\\]/[3, 4]/' solution.py")
    done = subprocess.run(
        [sys.executable, "main.py", json.dumps(settings)],
        cwd=lab.project,
        env=lab.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stderr)
    assert (result["score"], result["verdict"]) == (0, "gain")
    assert result["source"].startswith("import functools\nimport numpy as np\n\n\n@functools.cache")
    assert "[3, 4]" in result["source"]
    assert_names(done.stdout, "baseline 120", "new best 0", result["run_id"])
    status = lab.client.status(result["run_id"])
    assert_names(lab.prompt(status, "c001"), "def shifted", "`factor`", "def evaluate")
    assert lab.replicates()[0]["metrics"] == {"size": 2}


def test_the_notebook_in_the_guide_runs_in_a_kernel(lab):
    guide = (REPOSITORY / "docs/python.md").read_text()
    cell = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    assert len(cell.splitlines()) <= 10
    with kernel(lab) as (_, client):
        printed = outputs(client, client.execute(cell))
    status = lab.client.status()
    assert status["verdict"] == "gain", printed
    assert_names(printed, "new best", "def ")


def test_a_run_outlives_an_interrupt_of_its_cell_and_is_picked_up(lab):
    point = lab.checkpoint()
    settings = by_command(f"{point.hold()}; sed -i s/1/5/ solution.py")
    cell = textwrap.dedent(f"""
        from hillclimb_client import Client
        def one():
            return 1
        print(Client().climb(one, lambda f: f(), settings={settings!r})["source"])
    """)
    with kernel(lab) as (manager, client):
        request = client.execute(cell)
        point.reached()
        while "Following" not in client.get_iopub_msg(timeout=PATIENCE_S)["content"].get(
            "text", ""
        ):
            pass
        manager.interrupt_kernel()
        run = lab.client.status()["run_id"]
        assert_names(outputs(client, request), "KeyboardInterrupt", f"result({run!r})")
        assert lab.client.status()["state"] == "running"

        request = client.execute(cell)
        point.release()
        assert "return 5" in outputs(client, request)
        assert [each["run_id"] for each in lab.client.runs()] == [run]
    assert lab.client.result(run, progress=False)["score"] == 5


def test_source_text_is_scored_by_its_path(lab):
    result = lab.client.climb(
        "X = 1\n",
        lambda path: int(open(path).read().split()[-1]),  # noqa: SIM115
        settings=by_command("echo 'X = 4' > solution.py"),
        progress=False,
    )
    assert (result["source"], result["score"]) == ("X = 4\n", 4)


def test_what_cannot_be_sent_is_named_before_anything_starts(lab):
    import sqlite3
    import threading

    def one():
        return 1

    def locked():
        return lock

    lock, sources = threading.Lock(), {"db": (connection := sqlite3.connect(":memory:"))}
    with raising(InvalidArgument, "`evaluate`", "`sources`", "['db']", "sqlite3.Connection"):
        lab.client.climb(one, lambda f: [sources for _ in "a"])
    with raising(InvalidArgument, "`lock`"):
        lab.client.climb(locked, len)
    for program in lambda: 1, len:
        with raising(InvalidArgument, "def"):
            lab.client.climb(program, len)
    connection.close()
    assert lab.client.runs() == []


@pytest.mark.parametrize("returned", [None, "high", {"points": 1}])
def test_an_evaluate_that_gives_no_score_costs_no_call(lab, returned):
    with raising(FailedPrecondition, "score", reason_code="baseline_unscored"):
        lab.client.climb("", lambda path: returned, settings=by_command("true"), progress=False)
    assert lab.events("attempt") == []
