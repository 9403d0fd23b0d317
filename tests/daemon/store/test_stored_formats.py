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
from stored.record import SOLUTION, replacing

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.daemon.store.journal_folder import JournalFolder
from hillclimbd.daemon.store.schema import MIGRATIONS
from hillclimbd.model.events import EVENT, Event, SettingsChanged
from hillclimbd.model.routes import distinct
from hillclimbd.model.run import RunSpec
from hillclimbd.model.status import RunStatus
from hillclimbd.model.stored import read_stored
from hillclimbd.strategies import SettingsWithStrategies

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


@pytest.mark.parametrize("version", [*range(1, len(MIGRATIONS) + 1), "2-repository"])
def test_a_daemon_replays_each_format_to_the_status_that_it_had(lab, version):
    _, status, events = restore(version)
    (folder := lab.state / "journals" / str(os.getuid())).mkdir(parents=True)
    restore(version, folder / f"{status['run_id']}.db", then="UPDATE run SET status = NULL")

    run = status["run_id"]
    assert as_far_as(events, list(lab.client.events(run))) == events
    assert as_far_as(status, lab.client.status(run)) == status


def install_format_1(lab, *edits):
    """Put the stored run into the lab, with its folder, and return its id."""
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
    moves = replacing(
        ('"uid":0,', f'"uid":{os.getuid()},'),
        ("/srv", lab.root),
        ("/usr/bin/python3", sys.executable),
        *edits,
    )
    restore(1, journals / f"{run}.db", then=moves)
    return run


def test_a_run_of_format_1_opens_reports_and_resumes(lab):
    run = install_format_1(lab)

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


@pytest.mark.parametrize(
    ("agent", "kind"),
    [
        *(("mutate", "blind"), ("command", "command")),
        *(("claude-code", "coding"), ("codex", "coding"), ("pi", "coding")),
        *(("openai", "direct"), ("anthropic", "direct")),
    ],
)
def test_a_route_of_format_1_gets_the_kind_of_its_agent(tmp_path, agent, kind):
    restore(1, path := tmp_path / "run.db", then=replacing(('"openai"', f'"{agent}"')))
    with closing(JournalFolder(tmp_path).open(path)) as journal:
        [changed] = (each for each in journal.replay() if isinstance(each, SettingsChanged))
        for routes in journal.header()[0].context.routes, changed.routes:
            assert [(each.agent, each.kind) for each in distinct(routes)] == [(agent, kind)]


def test_a_run_opens_and_resumes_with_settings_that_would_be_refused_today(lab):
    run = install_format_1(
        lab,
        ('"solution_memory":null', '"solution_memory":1024'),
        ('"noise_k":0.0', '"noise_k":2000.0'),
        ('"stall":8', '"stall":-1,"unknown":1'),
        ('"debug_depth":null', '"unknown":{"a":1}'),
    )
    setup = lab.client.setup(run)
    assert setup["settings"]["concurrency"]["solution_memory"] == 1024
    assert (setup["problem"]["noise_k"], setup["settings"]["debug_depth"]) == (2000, None)

    changes = {"agent_command": lab.writing("", SOLUTION.format(20)), "tuning.budget": 0}
    changes |= {"budget.max_evaluations": 3, "concurrency.solution_memory": "1G"}
    with pytest.raises(InvalidArgument, match=r"greedy\.stall"):
        lab.client.resume(run, settings=changes)
    lab.client.resume(run, settings=changes | {"greedy.stall": 8})
    assert lab.finish(run)["spent"]["evaluations"] == 3


def test_a_stored_setting_of_the_wrong_type_is_damage(lab):
    run = install_format_1(lab, ('"parallel_searches":1', '"parallel_searches":[]'))
    assert lab.client.status(run)["state"] == "failed"


def without_new_settings(old, new):
    """Only the settings and the problem may gain keys, which get their defaults."""
    if "context" in old:
        return new | {"context": without_new_settings(old["context"], new["context"])}
    if "settings" in old:
        settings = read_stored(SettingsWithStrategies, new["settings"]).model_dump(mode="json")
        new = new | {"settings": settings}
    return new | {key: as_far_as(old[key], new[key]) for key in {"settings", "problem"} & set(old)}


def test_a_change_to_what_is_stored_comes_with_a_new_format_version():
    kinds = set()
    for suffix in "", "-repository":
        spec, status, events = restore(f"{len(MIGRATIONS)}{suffix}")
        parsed = [EVENT.validate_python(event) for event in events]
        kinds |= set(map(type, parsed))
        for old, new in zip([spec, *events], [RunSpec.model_validate(spec), *parsed], strict=True):
            assert without_new_settings(old, new.model_dump(mode="json")) == old
        assert RunStatus.model_validate(status).model_dump(mode="json") == status
    assert kinds == set(get_args(Event))
