"""A problem's files are held once, and neither scratch files nor unused runtimes pile up."""

import os
import time
from pathlib import Path

import pytest
from harness import (
    COUNTING_AGENT,
    ECHO_VERIFIER,
    below,
    in_both_sandboxes,
    needs_landlock,
    shared_daemon,
)

pytestmark = shared_daemon

DATA = bytes(range(256)) * 1000


def inodes_holding(folder, content):
    files = (path for path in below(folder) if path.is_file() and not path.is_symlink())
    return {path.stat().st_ino for path in files if path.read_bytes() == content}


def two_steps(lab, run="true", private=("data/labels",)):
    scripts = {"run.sh": run, "score.sh": ECHO_VERIFIER, "data/labels": "hidden"}
    lab.folder("problems/toy", scripts)
    folder = lab.problem(run=["run.sh"], score=["score.sh"], private=list(private))
    (folder / "verifier.sh").unlink()
    return folder


@needs_landlock
def test_all_runs_hold_one_copy_until_the_last_is_removed(lab):
    (source := two_steps(lab) / "data/large").write_bytes(DATA)
    first, second = (lab.search(evaluations=1) for _ in range(2))
    runs = lab.project / "runs"
    [inode] = inodes_holding(runs, DATA)
    assert inode != source.stat().st_ino

    lab.client.remove(first["run_id"], best=True)
    assert Path(second["folder"], "problem/data/large").read_bytes() == DATA
    lab.client.remove(second["run_id"], best=True)
    assert list(runs.iterdir()) == []


def test_an_edit_of_one_runs_snapshot_reaches_no_later_run(lab):
    (two_steps(lab) / "data/large").write_bytes(DATA)
    Path(lab.search(evaluations=1)["folder"], "problem/data/large").write_bytes(DATA[::-1])
    assert Path(lab.search(evaluations=1)["folder"], "problem/data/large").read_bytes() == DATA


def test_a_run_without_a_sandbox_cannot_change_anothers_snapshot(lab):
    (lab.problem(f"echo >> problem/large; {ECHO_VERIFIER}") / "large").write_bytes(DATA)
    settings = {"sandbox.enabled": False}
    first = Path(lab.search(evaluations=1, settings=settings)["folder"], "problem/large")
    before = first.read_bytes()
    lab.search(evaluations=1, settings=settings)
    assert first.read_bytes() == before


@pytest.mark.parametrize(
    "scratch",
    [
        "head -c 20000000 /dev/zero > big",
        "mkdir d; head -c 20000000 /dev/zero > d/big; chmod 0 d",
        "i=0; while [ $((i += 1)) -lt 900 ]; do echo long enough > f$i; done",
        "i=0; while [ $((i += 1)) -lt 300 ]; do echo d$i; done > list; mkdir $(cat list)",
    ],
)
def test_scratch_goes_while_outputs_logs_and_small_files_stay(lab, scratch):
    outputs = "head -c 3000000 /dev/zero > model.bin; echo 7 > small; echo said"
    lab.problem(f"{scratch}; {outputs}; {ECHO_VERIFIER}", output_artifacts=["model.bin"])
    status = lab.search(evaluations=1)

    folder = lab.candidate_folder(status, "c001") / "trials/t0/replicates/r0"
    assert sum(path.lstat().st_size for path in below(folder)) < 3_100_000
    assert len(below(folder)) < 110
    kept = {name: (folder / name).read_text() for name in ("small", "verifier.log", "solution.py")}
    assert kept == {"small": "7\n", "verifier.log": "said\n", "solution.py": "1\n"}
    assert (folder / "removed.txt").exists()
    assert Path(status["best"]["path"], "model.bin").stat().st_size == 3_000_000


def test_a_verifier_that_is_cut_off_leaves_no_scratch(lab):
    point = lab.checkpoint()
    lab.problem(f"head -c 20000000 /dev/zero > big; {point.hold()}")
    run = lab.submit()
    point.reached()
    lab.client.stop(run)
    assert below(lab.project / "runs", "big") == []


@in_both_sandboxes
def test_among_many_files_a_solution_reads_its_data_and_no_hidden_file(lab):
    data = lab.project / "problems/toy/data"
    folder = two_steps(
        lab, f"cat problem/data/7 && ! cat {data}/labels && ! cat problem/data/labels"
    )
    for number in range(600):
        (folder / "data" / str(number)).touch()
    assert lab.search(evaluations=1)["best"]["score"] == 1


@pytest.mark.parametrize("change", ["write", "add", "linked file", "replace above"])
def test_a_change_among_many_files_in_place_drops_the_next_score(lab, change):
    point = lab.checkpoint()
    many = lab.folder("problems/outer/many", {f"sub/{number}": "" for number in range(200)})
    (target := lab.root / "target").touch()
    (many / "sub/link").symlink_to(target)
    two_steps(lab, private=[str(many)])
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", evaluations=1)
    point.reached()
    if change == "replace above":
        many.parent.rename(lab.root / "away")
        many.mkdir(parents=True)
    else:
        changed = {"write": many / "sub/7", "add": many / "new", "linked file": target}
        changed[change].write_text("changed")
    point.release()

    assert str(many) in lab.finish(run, "paused")["reason"]
    assert "c001" not in lab.verdicts()


def test_a_runtime_that_no_step_has_used_for_long_is_removed(lab):
    runtimes = lab.user_home / ".cache/hillclimb/runtimes"
    lab.user_config.unlink()
    (lab.problem(requirements="requirements.txt") / "requirements.txt").touch()

    def age(link, days):
        os.utime(link, (time.time() - days * 86400,) * 2, follow_symlinks=False)

    lab.search(evaluations=1)
    [own] = (path for path in runtimes.iterdir() if path.is_symlink())
    age(own, 40)
    for name, days in ("a" * 16, 40), ("b" * 16, 20):
        (runtimes / f"{name}.00000000/venv").mkdir(parents=True)
        (runtimes / name).symlink_to(f"{name}.00000000/venv")
        age(runtimes / name, days)
    build = own.resolve()

    lab.search(evaluations=1)
    assert {path.name[:16] for path in runtimes.iterdir()} == {own.name, "b" * 16}
    assert own.resolve() == build
