"""`Client.climb`, from a script and from a Jupyter kernel."""

import functools
import json
import math
import os
import re
import subprocess
import sys
import textwrap
import time
import typing
from contextlib import contextmanager

import pytest
from harness import PATIENCE_S, REPOSITORY, assert_names, in_both_sandboxes, raising
from jupyter_client.manager import start_new_kernel
from repositories import by_model
from scripted_model import UsageWindow

from hillclimb_client import Client, FailedPrecondition, InvalidArgument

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
        import dataclasses
        @dataclasses.dataclass
        class Box:
            size: int = 1
        def one():
            return 1
        print(Client().climb(one, lambda f: Box(f()).size, settings={settings!r})["source"])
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


def test_a_run_that_waits_for_its_provider_is_picked_up_and_not_paid_for_twice(
    lab, model, monkeypatch
):
    def climb():
        settings = by_model(lab, model, **{"budget.max_evaluations": 1})
        client = Client(lab.project, lab.environment)
        return client.climb("X = 1\n", len, settings=settings, progress=False)

    def interrupt(*_):
        raise KeyboardInterrupt

    model.script = lambda _: UsageWindow(time.time() + 3600)
    monkeypatch.setattr("hillclimb_client.functions.runs._follow", interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            climb()
        [run] = lab.client.runs()
        lab.finish(run["run_id"], "paused", reason_code="usage_window")
    assert len(model.requests) == 1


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


@pytest.mark.parametrize("returned", [None, "high", {"points": 1}, math.nan, {"score": -math.inf}])
def test_an_evaluate_that_gives_no_score_costs_no_call(lab, returned):
    with raising(FailedPrecondition, "score", reason_code="baseline_unscored"):
        lab.client.climb("", lambda path: returned, settings=by_command("true"), progress=False)
    assert lab.events("attempt") == []


def test_an_evaluate_that_raises_is_quoted_and_costs_no_call(lab):
    with raising(FailedPrecondition, "KeyError('boom')", reason_code="baseline_unscored"):
        lab.client.climb("", lambda path: {}["boom"], settings=by_command("true"), progress=False)
    assert lab.events("attempt") == []


@in_both_sandboxes
def test_agents_get_neither_the_data_of_evaluate_nor_the_rest_of_its_line(lab, namespaces):
    labels, size = "sk-LABELS", os.path.getsize
    pickles = f"{lab.user_home}/.local/share/hillclimb/functions/*/*/*.pickle"
    look = by_command(f'echo 2$(grep -Raos "sk-[A-Z]*" problem/ {pickles}) > solution.py')
    result = lab.client.climb("1", lambda p: len(labels) + size(p), settings=look)  # sk-LINE
    assert (result["source"], result["score"]) == ("2\n", 11)
    prompt = lab.prompt(lab.client.status(), "c001")
    assert "len(labels)" in prompt
    assert "sk-" not in prompt


def test_a_call_that_has_returned_or_differs_starts_a_new_run(lab):
    def climb(weight):
        settings = by_command("echo 2 > solution.py")
        return lab.client.climb("1", lambda _: weight, settings=settings, progress=False)

    results = [climb(1), climb(1), climb(2)]
    assert [each["score"] for each in results] == [1, 1, 2]
    assert len({each["run_id"] for each in results}) == 3


ODD_FUNCTIONS = '''
import concurrent.futures, functools, json, multiprocessing, sys
from hillclimb_client import Client, InvalidArgument

def plus(function):
    return lambda: function() + 100

def nested(default):
    def text(extra=default):
# At the margin.
        return extra + len("""a
        b
c""") + callable(concurrent.futures.wait)
    return text

@plus
def decorated():
    return 2

def helper(n):
    return mutual(n - 1)

def mutual(n=1):
    return helper(n) if n else 2

calls, state = 0, {}

def counting():
    global calls
    calls += 1
    return 2

@functools.lru_cache(10)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def cached():
    return fibonacci(80) % 10 + state["offset"] + 2

def work(n):
    return n

def evaluate(function):
    state["offset"] = 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(work, [function()])[0]

given = nested(5) if sys.argv[1] == "nested" else globals()[sys.argv[1]]
result = Client().climb(given, evaluate, settings=json.loads(sys.argv[2]), progress=False)
print(evaluate(given), result["score"])
'''


@pytest.mark.parametrize("name", ["nested", "decorated", "mutual", "counting", "cached"])
def test_a_function_scores_what_it_does_where_it_was_written(lab, name):
    (lab.project / "main.py").write_text(ODD_FUNCTIONS)
    lab.start_daemon()
    command = [
        sys.executable,
        "main.py",
        name,
        json.dumps(by_command("sed -i s/2$/7/ solution.py")),
    ]
    said = subprocess.check_output(command, cwd=lab.project, env=lab.environment)
    own, best = map(float, said.split())
    assert best == own + (0 if name == "nested" else 5)


def test_a_wrapper_that_the_source_does_not_show_is_refused(lab):
    def one():
        return 1

    with raising(InvalidArgument, "`one`", "decorator"):
        lab.client.climb(functools.cache(one), len)


steps = 0


def test_a_variable_that_each_side_would_have_its_own_copy_of_is_refused(lab):
    scale = 1

    def counting():
        global steps
        steps += 1

    def scaled():
        return scale

    def one():
        return 1

    def set_scale(function):
        nonlocal scale
        scale = 10
        return function()

    with raising(InvalidArgument, "`counting`", "`steps`", "dict"):
        lab.client.climb(counting, lambda function: function() or steps)
    with raising(InvalidArgument, "`scaled`", "`set_scale`", "`scale`"):
        lab.client.climb(scaled, set_scale)
    with raising(InvalidArgument, "`set_scale`", "`scale`"):
        lab.client.climb(one, lambda function: set_scale(function) * scale)
    assert lab.client.runs() == []


def test_a_scripts_object_of_which_only_the_name_could_be_sent_is_refused(lab):
    kind = typing.NewType("kind", int)
    kind.__module__ = "__main__"
    with raising(InvalidArgument, "`kind`", "only its name"):
        lab.client.climb("", lambda path: kind(1))


def test_a_files_name_is_not_taken_for_a_program(lab):
    with raising(InvalidArgument, __file__, "text"):
        lab.client.climb(__file__, len)


def test_a_variable_that_is_shared_as_a_modules_attribute_is_refused(lab):
    module = sys.modules[__name__]

    def reading():
        return steps

    def counting():
        global steps
        steps += 1

    def setting(function):
        module.steps = 5
        return function()

    with raising(InvalidArgument, "`reading`", "`setting`", "`steps`"):
        lab.client.climb(reading, setting)
    with raising(InvalidArgument, "`counting`", "`steps`"):
        lab.client.climb(counting, lambda function: function() or module.steps)
