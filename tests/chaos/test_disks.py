"""A disk that fills up, and files that are deleted or damaged."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from harness import COUNTING_AGENT, ECHO_VERIFIER, Lab, raising, shared_daemon
from workload import KEY, Workload, assert_nothing_held, in_long_form, long_only
from workstation import small_disk

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError


def fill(folder, leaving_bytes=0):
    """Return the file that takes the room."""
    with open(filler := folder / "filler", "ab", buffering=0) as file:
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):  # noqa: PT012
            while True:
                file.write(bytes(1 << 16))
        file.truncate(max(file.tell() - leaving_bytes, 0))
    return filler


@pytest.fixture
def small_state(tmp_path):
    """A lab whose state folder is a small disk."""
    with small_disk(tmp_path / "state"):
        yield (lab := Lab(tmp_path))
        lab.close()


@pytest.fixture
def small_runs(tmp_path):
    """A lab whose runs lie on a small disk."""
    with small_disk(tmp_path / "project/runs"):
        yield (lab := Lab(tmp_path))
        lab.close()


@pytest.mark.parametrize("then", ["resume", in_long_form("restart")])
def test_a_call_that_ends_on_a_full_state_disk_is_not_paid_for_again(small_state, then):
    lab, point = small_state, small_state.checkpoint()
    lab.problem()
    lab.environment["MY_API_KEY"] = KEY
    calls = lab.shared / "calls"
    first = f'[ "$HILLCLIMB_CANDIDATE" != c001 ] || {{ {point.hold()}; }}'
    run = lab.submit(f'echo "$HILLCLIMB_CANDIDATE" >> {calls}; {first}; {COUNTING_AGENT}', 2)
    point.reached()
    filler = fill(lab.state)
    point.release()
    assert f"{run}.db" in lab.finish(run, "paused", reason_code="unavailable")["reason"]

    if then == "restart":
        lab.kill_daemon()
    filler.unlink()
    if then == "resume":
        lab.client.resume(run)
    assert lab.finish(run)["best"]["score"] == 2
    assert calls.read_text().split() == ["c001", "c002"]
    assert_nothing_held(lab)


def test_one_resume_is_enough_after_a_halt_whose_end_found_the_disk_full(small_state):
    lab, point = small_state, small_state.checkpoint()
    lab.problem()
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", 1)
    point.reached()
    lab.client.stop(run, graceful=True)
    filler = fill(lab.state)
    point.release()
    lab.finish(run, "paused")
    assert list(lab.client.events(run))[-1]["event"] == "halt"

    filler.unlink()
    lab.client.resume(run)
    assert lab.finish(run)["best"]["score"] == 1


@long_only
def test_on_a_full_state_disk_a_daemon_starts_shows_and_removes_runs(small_state):
    lab, point = small_state, small_state.checkpoint()
    lab.problem()
    old = lab.search(evaluations=1)["run_id"]
    active = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", 1)
    point.reached()
    lab.client.stop_daemon()
    filler = fill(lab.state)

    assert lab.finish(old)["best"]["score"] == 1
    assert f"{active}.db" in lab.finish(active, "paused", reason_code="unavailable")["reason"]
    assert len(lab.events("attempt", old)) == 1
    lab.client.remove(old)
    filler.unlink()
    point.release()
    lab.client.resume(active)
    assert lab.finish(active)["best"]["score"] == 1


@long_only
def test_a_submit_to_a_nearly_full_state_disk_leaves_a_run_or_nothing(small_state, model):
    lab, workload = small_state, Workload(small_state, model)
    lab.client.verify("toy")
    refusals = 0
    while not lab.client.runs():
        filler = fill(lab.state, leaving_bytes=refusals * 8192)
        try:
            run = lab.client.submit("toy", workload.by_command())["run_id"]
        except HillclimbError as refusal:
            assert "space" in str(refusal)  # noqa: PT017
            assert not [*lab.state.glob("journals/*/*"), *lab.project.glob("runs/2*")]
            assert lab.files_holding(KEY) == []
            refusals += 1
    assert refusals
    lab.finish(run, "paused")
    filler.unlink()
    lab.client.resume(run)
    workload.audit(run)


@long_only
@pytest.mark.parametrize("disk", ["state", "runs"])
def test_a_disk_that_fills_at_any_moment_pauses_the_run_and_costs_nothing(
    request, model, chance, disk
):
    lab = request.getfixturevalue(f"small_{disk}")
    workload, folder = Workload(lab, model), lab.state if disk == "state" else lab.project / "runs"
    for _ in range(20):
        # What is left runs out at some write in the middle of the run.
        run = lab.client.submit("toy", workload.by_command())["run_id"]
        filler = fill(folder, leaving_bytes=4096 * chance.randrange(60))
        status = lab.client.wait(run)
        filler.unlink()
        if status["state"] != "completed":
            assert status["state"] == "paused", status
            in_journal = status["reason_code"] == "unavailable" and f"{run}.db" in status["reason"]
            assert in_journal or os.strerror(errno.ENOSPC) in status["reason"], status
            lab.client.resume(run)
        workload.audit(run)
        assert_nothing_held(lab)
        lab.client.remove(run, best=True)


@long_only
@pytest.mark.parametrize("step", ["agent", "verifier"])
def test_a_step_that_cannot_write_is_not_blamed_even_if_it_exits_with_0(small_runs, step):
    lab, point = small_runs, small_runs.checkpoint()
    once = f"[ -e {lab.shared}/held ] || {{ touch {lab.shared}/held; {point.hold()}; }}"
    lab.problem(f"{once if step == 'verifier' else ':'}; {ECHO_VERIFIER}; true")
    run = lab.submit(f"rm solution.py; {once}; {COUNTING_AGENT}; true", evaluations=1)
    point.reached()
    filler = fill(lab.project / "runs")
    point.release()
    assert os.strerror(errno.ENOSPC) in lab.finish(run, "paused")["reason"]

    filler.unlink()
    lab.client.resume(run)
    lab.finish(run)
    assert [each["score"] for each in lab.verdicts().values()] == [0, 1]


def test_a_candidate_that_finds_no_room_in_the_store_is_not_written_again(small_runs):
    lab, point = small_runs, small_runs.checkpoint()
    lab.problem()
    calls = lab.shared / "calls"
    run = lab.submit(f"echo >> {calls}; {COUNTING_AGENT}; {point.hold()}", evaluations=1)
    point.reached()
    filler = fill(lab.project / "runs")
    point.release(2)
    lab.finish(run, "paused")

    filler.unlink()
    lab.client.resume(run)
    assert lab.finish(run)["best"]["score"] == 1
    assert calls.read_text() == "\n"


@shared_daemon
@pytest.mark.parametrize("step", ["agent", "verifier"])
def test_a_deleted_run_folder_pauses_its_run_which_can_then_be_removed(lab, step):
    point = lab.checkpoint()
    lab.environment["MY_API_KEY"] = KEY
    lab.problem(f"{point.hold() if step == 'verifier' else ':'}; {ECHO_VERIFIER}")
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}")
    point.reached()
    folder = Path(lab.client.status(run)["folder"])
    while folder.exists():  # The runner may still be writing in it.
        shutil.rmtree(folder, ignore_errors=True)
    point.release()

    assert str(folder) in lab.finish(run, "paused", reason_code="folder_missing")["reason"]
    assert "buggy" not in {each["status"] for each in lab.verdicts().values()}
    with raising(FailedPrecondition, folder, reason_code="folder_missing"):
        lab.client.resume(run)
    assert_nothing_held(lab)
    lab.client.remove(run)
    assert (lab.client.runs(), folder.exists()) == ([], False)


@long_only
def test_a_journal_with_damage_anywhere_is_named_or_reads_as_it_was(lab, chance):
    lab.problem()
    status = lab.search(evaluations=8)
    events = list(lab.client.events())
    lab.client.stop_daemon()
    (original,) = lab.state.glob("journals/*/*.db")
    whole, copies = original.read_bytes(), {}
    for number in range(1000):
        content, start = bytearray(whole), chance.randrange(len(whole))
        length = min(chance.choice([1, 16, 512, 4096]), len(whole) - start)
        content[start : start + length] = chance.choice([b"\0", b"\xff", b"7"]) * length
        (path := original.with_stem(f"copy-{number:04d}")).write_bytes(content)
        copies[path] = content

    named = 0
    for path, content in copies.items():
        with closing(lab.connect()) as connection:
            reply = connection.call("events", run=path.stem)
        if "error" in reply:
            assert reply["error"]["data"]["reason_code"] == "journal_damaged"
            assert str(path) in reply["error"]["message"]
            named += 1
        else:
            assert reply["params"]["item"]["events"] == events
        assert path.read_bytes() == content
    assert 0 < named < len(copies)
    assert lab.client.status(original.stem) == status
