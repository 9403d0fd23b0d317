"""One changed digit in what a run has stored is named as damage."""

import re
from pathlib import Path

import pytest
from harness import raising

from hillclimb_client.protocol.errors import FailedPrecondition


def change_a_digit(path, pattern):
    """The digit is the last character of each match. SQLite may keep stale copies of a record."""
    content, changes = re.subn(pattern, lambda found: found[0][:-1] + b"9", path.read_bytes())
    assert changes
    path.write_bytes(content)


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param(rb'"status":"passing","score":1(?=\.0,"reason":null,"trial")', id="event"),
        pytest.param(rb'"seed_count":0', id="spec"),
        pytest.param(rb'"spent":\{"evaluations":2', id="status"),
        pytest.param(rb"s1c001(?=\{)", id="column"),
        pytest.param(rb"s1c001(?!\{)", id="index"),
    ],
)
def test_a_changed_digit_fails_its_run_and_no_other(lab, pattern):
    lab.problem()
    damaged, sound = (lab.search(evaluations=2)["run_id"] for _ in range(2))
    lab.client.stop_daemon()
    [journal] = lab.state.glob(f"journals/*/{damaged}.db")
    change_a_digit(journal, pattern)
    before = journal.read_bytes()

    assert str(journal) in lab.finish(damaged, "failed", reason_code="journal_damaged")["reason"]
    assert lab.finish(sound)["best"]["score"] == 2
    assert journal.read_bytes() == before


def test_a_digit_that_changes_under_a_running_daemon_is_named_by_what_reads_it(lab):
    lab.problem()
    run = lab.search(evaluations=1)["run_id"]
    lab.client.stop_daemon()
    lab.finish(run)
    [journal] = lab.state.glob("journals/*/*.db")
    change_a_digit(journal, rb'"score":1(?=\.0,"reason":null,"trial")')

    for read in lambda: lab.events("candidate"), lambda: lab.client.show(run, "c001"):
        with raising(FailedPrecondition, journal, reason_code="journal_damaged"):
            read()
    with raising(FailedPrecondition, journal, reason_code="journal_damaged"):
        lab.client.resume(run, settings={"budget.max_evaluations": 2})


def test_a_changed_digit_in_a_stored_candidate_is_named(lab):
    lab.problem()
    status = lab.search(lab.writing("12345.678"), evaluations=1)
    lab.client.stop_daemon()
    change_a_digit(store := Path(status["folder"], "store.db"), rb"12345\.678")

    with raising(FailedPrecondition, store, reason_code="store_damaged"):
        lab.client.show("latest", "c001")
    store.unlink()
    assert lab.client.show("latest", "c001")["files"][0]["text"] == "12345.678"
