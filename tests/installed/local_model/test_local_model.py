"""A search with a real, small model behind llama.cpp, on a problem that it can manage."""

import socket
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest
from harness import REPOSITORY, require_loopback_only

INSTALLED = REPOSITORY / ".tools/model"
VERIFIER = """
exec "$HILLCLIMB_PYTHON" -c '
import contextlib, json, os, solution
right = 0
for n in range(100):
    with contextlib.suppress(Exception):
        right += solution.is_even(n) == (n % 2 == 0)
json.dump({"score": right / 100}, open(os.environ["HILLCLIMB_RESULT"], "w"))'
"""


@pytest.fixture
def server_url():
    require_loopback_only()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        INSTALLED / "llama/bin/llama-server",
        "--model",
        INSTALLED / "smollm2-1.7b.gguf",
        "--jinja",
    ]
    command += ["--host", "127.0.0.1", "--port", str(port), "-c", "4096", "-np", "1"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env={}, **output) as server:
        try:
            assert any("server is listening" in line for line in server.stdout)
            threading.Thread(target=server.stdout.read, daemon=True).start()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


@pytest.mark.timeout(3900)
@pytest.mark.parametrize("agent", ["openai", "anthropic"])
def test_a_search(lab, server_url, agent):
    folder = lab.problem(VERIFIER, baseline="def is_even(n):\n    return True\n", time_limit_s=5)
    (folder / "description.md").write_text("Write a function `is_even(n)` that says if n is even.")
    settings = {"agent": agent, "model": "smollm2", "base_url": server_url}
    settings |= {"concurrency.parallel_agents": 1, "generation.max_output_tokens": 300}
    settings["generation.temperature"] = 0.4
    limits = {"budget.total_s": "1h"}
    status = lab.client.wait(lab.submit(None, 1, settings | limits))

    calls = lab.events("attempt")
    print(f"\n{lab.command('logs').stdout}{lab.command('status').stdout}")
    for reply in sorted(Path(status["folder"]).glob("searches/s1/candidates/*/reply.md")):
        print(f"==> {reply.parent.name} <==\n{reply.read_text()}")
    print("Calls by failure:", dict(Counter(call["failure"] for call in calls)))
    assert status["state"] == "completed", status["reason"]
    assert all(call["tokens"] and not call["estimated"] for call in calls)
    assert status["spent"]["tokens"] == sum(call["tokens"] for call in calls)
    assert {call["failure"] for call in calls} <= {None, "bad_reply", "bad_edit", "empty_reply"}

    baseline, *scored = lab.replicates()
    assert (baseline["candidate"], baseline["score"]) == ("c000", 0.5)
    assert 0 < len(scored) == status["spent"]["evaluations"]
    # Whether its program is right is the model's luck.
    scores = [each["score"] for each in scored if each["score"] is not None]
    assert scores
    assert status["best"]["score"] == max(0.5, *scores)
    assert status["verdict"] == ("gain" if max(scores) > 0.5 else "no_gain")
    # Each new program is scored once, and nothing else is.
    first_with = {lab.events("opened")[0]["digest"]: "c000"}
    for call in filter(lambda call: not call["failure"], calls):
        first_with.setdefault(call["digest"], call["candidate"])
    assert [each["candidate"] for each in scored] == [*first_with.values()][1:]
