"""What an earlier release stored opens whole. A file in `tests/stored` is never edited."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest
from harness import PYTHON_VERIFIER, REPOSITORY
from stored.record import SOLUTION

from hillclimbd.daemon.store.schema import MIGRATIONS
from hillclimbd.model.events import EVENT, Event
from hillclimbd.model.run import RunSpec
from hillclimbd.model.status import RunStatus

STORED = REPOSITORY / "tests/stored"
CANDIDATE = "searches/s1/candidates/"


def restore(version, path=":memory:", then=""):
    """Return the run's spec, status and events as they were stored."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED / f"v{version}.sql").read_text())
        spec, status = database.execute("SELECT spec, status FROM run").fetchone()
        bodies = database.execute("SELECT body FROM events ORDER BY seq").fetchall()
        database.executescript(then)
    return json.loads(spec), json.loads(status), [json.loads(body) for (body,) in bodies]


def as_far_as(old, new):
    """Return `new` without the keys that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_daemon_replays_each_format_to_the_status_that_it_had(lab, version):
    _, status, events = restore(version)
    (folder := lab.state / "journals" / str(os.getuid())).mkdir(parents=True)
    restore(version, folder / f"{status['run_id']}.db", then="UPDATE run SET status = NULL")

    run = status["run_id"]
    assert as_far_as(events, list(lab.client.events(run))) == events
    assert as_far_as(status, lab.client.status(run)) == status


def test_a_run_of_format_1_opens_reports_and_resumes(lab):
    run = restore(1)[1]["run_id"]
    folder = lab.project / "runs" / run
    space = json.dumps({"x": {"type": "float", "low": 0, "high": 1, "default": 0}})
    for place, start in {
        "starts/baseline": 0,
        CANDIDATE + "c000": 0,
        CANDIDATE + "c001": 10,
    }.items():
        lab.folder(folder / place, {"solution.py": SOLUTION.format(start), "params.json": space})
    lab.folder(folder / "searches/s1/best", {"solution.py": SOLUTION.format(10)})
    lab.folder(
        folder / "problem", {"verifier.sh": f"#!/bin/sh\n{PYTHON_VERIFIER}\n", "tests/t": ""}
    )
    (folder / "problem/verifier.sh").chmod(0o700)
    (folder / "data").symlink_to("problem")
    (journals := lab.state / "journals" / str(os.getuid())).mkdir(parents=True)
    moves = "; ".join(
        f"UPDATE {table} SET {column} = replace({column}, '{old}', '{new}')"
        for table, column in (("run", "spec"), ("run", "status"), ("events", "body"))
        for old, new in (("/srv", lab.root), ("/usr/bin/python3", sys.executable))
    )
    restore(1, journals / f"{run}.db", then=moves)

    # Its confirmation was not made of pairs.
    assert lab.json("summit")["verdict"] == lab.client.status(run)["verdict"] == "unconfirmed"
    assert "Verdict: unconfirmed" in Path(lab.json("report")["path"]).read_text()
    agent = lab.writing("", SOLUTION.format(20))
    changes = {"agent": "command", "agent_command": agent, "budget.max_evaluations": 3}
    lab.client.resume(run, settings=changes | {"tuning.budget": 0})
    status = lab.finish(run)
    assert (status["verdict"], status["best"]["candidate"]) == ("gain", "c002")
    assert Path(status["best"]["path"], "solution.py").read_text() == SOLUTION.format(20)


def test_a_run_of_format_1_that_its_cost_cap_ended_gets_that_reason_code(lab):
    run = restore(1)[1]["run_id"]
    (journals := lab.state / "journals" / str(os.getuid())).mkdir(parents=True)
    capped = "json_set(body, '$.reason', 'reached budget.max_cost_usd ($1)')"
    ended = "json_extract(body, '$.event') = 'search'"
    restore(1, journals / f"{run}.db", then=f"UPDATE events SET body = {capped} WHERE {ended}")
    assert {each["reason_code"] for each in lab.events("search", run)} == {"max_cost_usd"}


def test_a_change_to_what_is_stored_comes_with_a_new_format_version():
    spec, status, events = restore(len(MIGRATIONS))
    parsed = [EVENT.validate_python(event) for event in events]
    assert set(map(type, parsed)) == set(get_args(Event))
    assert [event.model_dump(mode="json") for event in parsed] == events
    assert RunSpec.model_validate(spec).model_dump(mode="json") == spec
    assert RunStatus.model_validate(status).model_dump(mode="json") == status
