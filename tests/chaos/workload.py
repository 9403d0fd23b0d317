"""Runs whose right outcome is known whatever befalls them, and the audit of that outcome."""

import json
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import COUNTING_AGENT, most_at_once, until
from scripted_model import Say

from hillclimbd.runner.sandbox import process_tree
from hillclimbd.system import kernel_files

KEY = "sk-made-up-key-0123456789"
VICTIMS = ("daemon", "hc-runner", "hc-launcher", "hc-supervisor", "client")
REPLICATES = 2
# Each reply costs all that is set aside for it, so the cap decides how many there are.
REPLY_TOKENS, REPLY_USD, CAP_USD = 1000, 0.25, 1.0

long_only = pytest.mark.long_only

_STRAY = "setsid sleep 600 >/dev/null 2>&1 &"


def in_long_form(value):
    return pytest.param(value, marks=long_only)


class Workload:
    """Every step leaves a stray process, and signs a tally with its folder as it starts."""

    def __init__(self, lab, model):
        self._lab = lab
        self._model = model
        self._tally = lab.shared / "tally"
        self._tally.touch()
        self._sign = f'echo "$PWD" >> {self._tally}; {_STRAY}'
        lab.environment["OPENAI_API_KEY"] = KEY
        lab.problem(
            f'{self._sign} cp solution.py submission.csv; cp solution.py "$HILLCLIMB_RESULT"',
            replicates=REPLICATES,
            evaluation={"confirm_replicates": 0},
        )
        model.script = lambda request: Say(
            f"```python\n{request.number}\n```", output_tokens=REPLY_TOKENS
        )

    def by_command(self):
        """Return the settings of a run of two searches, with a budget of evaluations."""
        return {
            "agent_command": f"{self._sign} {COUNTING_AGENT}; cp solution.py candidate_twin.py",
            "budget.max_evaluations": 3,
            "concurrency.parallel_searches": 2,
            "concurrency.parallel_agents": 2,
        }

    def by_model(self):
        """Return the settings of a run of paid calls, with a budget of dollars."""
        return {
            "agent": "openai",
            "model": "m",
            "base_url": f"{self._model.url}/v1",
            "price": {"input": 0, "output": REPLY_USD / REPLY_TOKENS * 1e6},
            "generation.max_output_tokens": REPLY_TOKENS,
            "budget.max_cost_usd": CAP_USD,
            "concurrency.parallel_agents": 2,
        }

    def starts(self):
        """How often a step has started in each folder."""
        return Counter(self._tally.read_text().splitlines())

    def audit(self, run):
        """Wait for a run's end, and check its journal, its budgets and its folder."""
        status = self._lab.finish(run)
        events = list(self._lab.client.events(run))
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        _assert_nothing_twice(events)
        _assert_budgets_exact(status, events)
        for search in status["searches"]:
            own = [event for event in events if event.get("search") == search["search"]]
            best = Path(search["best"]["path"])
            copied = best.with_name("journal.jsonl").read_text().splitlines()
            assert list(map(json.loads, copied)) == own
            assert score_in(best) == max(e["score"] for e in own if e["event"] == "replicate")
            assert set(os.listdir(best.parent)) == {"best", "candidates", "journal.jsonl"}
        return events


def folder_of_step(run_folder, event):
    """Return where the agent or the verifier behind an event ran, if there was one."""
    if event["event"] not in ("attempt", "replicate"):
        return None
    candidate = f"{run_folder}/searches/{event['search']}/candidates/{event['candidate']}"
    seed = event.get("seed")
    return candidate if seed is None else f"{candidate}/trials/t0/replicates/r{seed}"


def _assert_nothing_twice(events):
    results = Counter(
        (event["event"], event["search"], event["candidate"], event.get("seed"))
        for event in events
        if "candidate" in event and event.get("failure") != "interrupted"
    )
    assert set(results.values()) == {1}, results.most_common(1)


def _assert_budgets_exact(status, events):
    calls, replicates, verdicts = (
        [event for event in events if event["event"] == kind]
        for kind in ("attempt", "replicate", "candidate")
    )
    assert {call["failure"] for call in calls} <= {None, "interrupted"}
    assert all(replicate["score"] is not None for replicate in replicates)
    scored = [verdict for verdict in verdicts if verdict["status"] == "passing"]
    written = [call for call in calls if not call["failure"]]
    spent, searches = status["spent"], status["searches"]
    assert spent["evaluations"] == len(written) == len(scored) - len(searches)
    assert len(replicates) == REPLICATES * len(scored)
    assert spent["tokens"] == sum(call["tokens"] for call in calls)
    assert spent["cost_usd"] == pytest.approx(sum(call["cost_usd"] for call in calls))
    if status["max_cost_usd"]:
        # A call that was cut off may have cost all that was set aside for it.
        doubtful_usd = sum(call["doubtful_usd"] for call in calls)
        assert spent["cost_usd"] + doubtful_usd == pytest.approx(CAP_USD)
    else:
        assert {search["evaluations"] for search in searches} == {status["max_evaluations"]}


def score_in(best):
    """Return the number that all files of a `best/` hold, while it may be being replaced."""
    while True:
        before, texts = best.stat(), {}
        with suppress(FileNotFoundError):
            texts = {path.name: path.read_text() for path in best.iterdir()}
        after = best.stat()
        if os.path.samestat(before, after) and before.st_ctime_ns == after.st_ctime_ns:
            break
    assert {"solution.py", "submission.csv"} <= set(texts), texts
    assert len(set(texts.values())) == 1, texts
    return float(texts["solution.py"])


def assert_no_core_shared(events):
    replicates = [event for event in events if event["event"] == "replicate"]
    for core in {core for each in replicates for core in each["cores"]}:
        assert most_at_once([each for each in replicates if core in each["cores"]]) == 1


def await_admissions(lab):
    """A submit whose client is gone still becomes a run, or is undone."""
    until(lambda: not list(lab.state.glob("journals/*/*.entering")))


def assert_nothing_held(lab):
    """Wait until the ledger is empty, and see that no process and no key is left either."""
    for ledger in lab.client.ledger_updates():
        pools = ledger["agents"]["used"], ledger["generators"]["used"], ledger["queue"]
        if not any([*pools, *(core["holder"] for core in ledger["cores"])]):
            break
    until(lambda: not list(lab.state.glob("users/*/scratch/*")))
    inside = f"{lab.root}/"
    steps = [
        process.info
        for process in psutil.process_iter(["cwd", "cmdline"])
        if (process.info["cwd"] or "").startswith(inside)
    ]
    assert steps == []
    assert lab.files_holding(KEY) == []


def below_process(pid):
    """psutil reads all of /proc for this, which takes longer than a step."""
    return [each for child in process_tree.children(pid) for each in (child, *below_process(child))]


def named_below(name, pid):
    """What one of them forks has its name for a moment, so look no further down."""
    if kernel_files.read(f"/proc/{pid}/comm").decode().strip() == name:
        return [pid]
    return [each for child in process_tree.children(pid) for each in named_below(name, child)]
