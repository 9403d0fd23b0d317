"""The public Python API and the protocol, as their pages describe them."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import COUNTING_AGENT, REPOSITORY, shared_daemon

import hillclimb_client
from hillclimb_client import Best, Client, HillclimbError, Started, Status, Verification
from hillclimb_client.protocol import replies
from hillclimbd.daemon.api import requests
from hillclimbd.model import project_steps

pytestmark = shared_daemon

DOCS = REPOSITORY / "docs"


def test_a_run_from_start_to_end(lab):
    folder, point = lab.problem(), lab.checkpoint()
    client = Client(lab.project, lab.environment)
    settings = {
        "agent_command": f"{point.hold()}; {COUNTING_AGENT}",
        "budget": {"max_evaluations": 1},
    }
    started = client.submit(folder, settings, [folder / "baseline.py"], name="mine")
    point.reached()
    with pytest.raises(TimeoutError):
        client.wait("mine", timeout_s=0)
    assert client.stop("mine")["state"] == "stopped"
    seen = list(client.events())

    client.resume("mine", "5m", {"agent_command": COUNTING_AGENT})
    later = list(client.events(follow=True, after=seen[-1]["seq"]))
    assert seen + later == list(client.events())
    status, best = client.wait(), client.best()
    assert (status["state"], best["score"]) == ("completed", 2)
    assert client.runs() == [status]

    verified = client.verify(folder, Path(best["path"]), repeat=2)
    assert verified["scores"] == [2, 2]
    for kind, reply in [
        *((Started, started), (Status, status), (Best, best), (Verification, verified)),
        *((replies.Spent, status["spent"]), (replies.SearchStatus, status["searches"][0])),
    ]:
        assert set(kind.__annotations__) == set(reply)

    for call, kind, code in [
        (lambda: client.status("absent"), hillclimb_client.NotFound, "NOT_FOUND"),
        (
            lambda: client.submit("toy", {"seed": {1}}),
            hillclimb_client.InvalidArgument,
            "INVALID_ARGUMENT",
        ),
        (lambda: client.set("mine", {"concurrency": 2}), HillclimbError, "FAILED_PRECONDITION"),
    ]:
        with pytest.raises(kind) as refusal:
            call()
        assert refusal.value.code == code


def test_the_example_runs(lab):
    lab.problem(name="circle-packing", baseline="1.5")
    page = (DOCS / "python.md").read_text()
    command = [sys.executable, "-c", re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1]]
    said = subprocess.check_output(command, cwd=lab.project, env=lab.environment, text=True)
    assert said.startswith("c000 passing 1.5\n")
    assert said.endswith(f"{lab.client.best()['path']}\n")


def test_the_pages_name_every_call_with_its_parameters():
    page = (DOCS / "python.md").read_text()
    assert all(f"`{name}" in page for name in hillclimb_client.__all__)
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if not name.startswith("_"):
            stated = re.search(rf"`{name}\((.*?)\)`", page)[1]
            assert ["self", *re.findall(r"(?:^|, )\**(\w+)", stated)] == [
                *inspect.signature(method).parameters
            ]

    rows = dict(re.findall(r"(?m)^\| `([\w.]+)` \|(.*?)\|", (DOCS / "protocol.md").read_text()))
    for call in *vars(requests).values(), *vars(project_steps).values():
        if inspect.isclass(call) and (method := vars(call).get("method")):
            assert set(re.findall(r"`(\w+)`", rows[method])) == set(call.model_fields), method
