"""A wall clock that jumps, for the daemon and its helpers alone."""

import pytest
from harness import COUNTING_AGENT, ECHO_VERIFIER
from scripted_model import Say
from workload import long_only

pytestmark = long_only

DAY_S = 86400

SITECUSTOMIZE = """
import os, time

def now(true=time.time):
    return true() + int(os.readlink({offset!r}))

def local(seconds=None, true=time.localtime):
    return true(now() if seconds is None else seconds)

def formatted(pattern, moment=None, true=time.strftime):
    return true(pattern, moment or local())

time.time, time.localtime, time.strftime = now, local, formatted
"""


@pytest.fixture
def set_clock(lab):
    """Set how far the daemon's clock is from the true one."""
    offset = lab.shared / "offset"
    site = lab.folder("clock", {"sitecustomize.py": SITECUSTOMIZE.format(offset=str(offset))})
    lab.environment["PYTHONPATH"] = str(site)

    def set_clock(offset_s):
        offset.with_suffix(".new").symlink_to(str(offset_s))
        offset.with_suffix(".new").replace(offset)

    set_clock(0)
    return set_clock


def test_jumps_in_mid_step_change_no_budget_no_limit_and_no_duration(lab, model, set_clock):
    point, offsets_s = lab.checkpoint(), [DAY_S, -DAY_S, 3 * DAY_S]
    lab.problem(
        f"{point.hold()}; {ECHO_VERIFIER}", time_limit_s="1h", evaluation={"confirm_replicates": 0}
    )

    def script(request):
        set_clock(offsets_s[request.number - 1])
        return Say(f"```python\n{request.number}\n```")

    model.script = script
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    run = lab.submit(None, 3, direct | {"concurrency": 1, "budget.total_s": "1h"})
    for offset_s in -2 * DAY_S, 2 * DAY_S, 0, -DAY_S:
        point.reached()
        set_clock(offset_s)
        point.release()
    status = lab.finish(run)

    assert (status["reason_code"], status["best"]["score"]) == ("max_evaluations", 3)
    events = list(lab.client.events())
    assert events[0]["time"] - events[-1]["time"] == pytest.approx(DAY_S, abs=3600)
    charged = [event["elapsed_s"] for event in events]
    assert charged == sorted(charged)
    for step in lab.events("attempt") + lab.events("replicate"):
        assert 0 <= step["ended_at"] - step["started_at"] <= status["elapsed_s"] < 3600


def test_latest_is_the_last_run_submitted_after_the_clock_went_back(lab, set_clock):
    lab.problem()
    runs = []
    for offset_s in 0, -DAY_S, -2 * DAY_S:
        set_clock(offset_s)
        runs.append(lab.search(COUNTING_AGENT, evaluations=1)["run_id"])
        if len(runs) == 2:
            lab.client.stop_daemon()
    assert runs == sorted(runs, reverse=True)
    assert [status["run_id"] for status in lab.client.runs()] == runs
    assert runs[-1] in lab.command("status", "latest").stdout
