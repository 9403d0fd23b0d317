"""A step that writes or allocates without end fails alone."""

import os
import shutil
import sys
from contextlib import closing

import pytest
from harness import (
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    Lab,
    assert_names,
    below,
    in_both_sandboxes,
    needs_namespaces,
    needs_two_cpus,
    shared_daemon,
)
from workstation import small_disk

MIB = 1 << 20


def writing(file, mebibytes=None):
    rounds = f"for _ in range({mebibytes})" if mebibytes else "while True"
    return f"import os, tempfile\nfile = {file}\n{rounds}: file.write(bytes({MIB}))\nprint(1)"


def causes(lab, run="latest"):
    return [each["cause"] for each in lab.replicates(run)[1:]]


def bytes_below(folder):
    return sum(path.lstat().st_size for path in below(folder))


@pytest.fixture
def small_lab(tmp_path, namespaces):
    """Its runs lie on a disk of 256 MiB."""
    disk = small_disk(tmp_path / "project/runs", "size=256m,nr_inodes=5000")
    with disk, closing(Lab(tmp_path, namespaces=namespaces)) as lab:
        lab.start_daemon()
        yield lab


@shared_daemon
@in_both_sandboxes
def test_solution_disk_counts_all_that_a_step_writes(lab):
    lab.problem(PYTHON_VERIFIER, baseline="print(0)")
    files = [
        "open('big', 'wb')",
        "tempfile.TemporaryFile()",
        f"open('/dev/shm/{lab.root.name}-{os.getpid()}', 'wb')",
        f"open('{lab.shared}/big', 'wb')",
    ]
    programs = [*map(writing, files), writing(files[0], 20), writing(files[0], 12)]
    status = lab.search(lab.writing(*programs), 6, {"concurrency.solution_disk": "16M"})

    assert causes(lab) == ["out_of_disk"] * 5 + [None]
    assert_names(lab.replicates()[1]["error"], "verifier", "disk", "16 MiB")
    assert bytes_below(lab.candidate_folder(status, "c001")) < MIB
    assert not (lab.shared / "big").exists()
    assert not os.path.exists(f"/dev/shm/{lab.root.name}-{os.getpid()}")
    assert "16 MiB of disk" in lab.prompt(status, "c001")


@needs_two_cpus
@in_both_sandboxes
def test_by_default_an_endless_writer_fails_and_no_other_run_notices(small_lab):
    lab, point = small_lab, small_lab.checkpoint()
    lab.problem(f"{point.hold()}; {ECHO_VERIFIER}", baseline="5", name="bystander")
    bystander = lab.submit("sleep 600", problem="bystander")
    point.reached()

    lab.problem(PYTHON_VERIFIER, baseline="print(0)")
    countless = "import itertools\nfor each in itertools.count(): open(str(each), 'w')"
    large = writing("open('big', 'wb')", 50)
    run = lab.submit(lab.writing(writing("open('big', 'wb')"), countless, large), 3)
    assert lab.finish(run)["best"]["score"] == 1
    assert causes(lab, run) == ["out_of_disk", "out_of_disk", None]
    assert bytes_below(lab.candidate_folder(lab.client.status(run), "c001")) < MIB

    point.release()
    assert lab.await_event(bystander, "replicate")["score"] == 5
    assert lab.client.status(bystander)["state"] == "running"


@needs_namespaces
def test_an_agent_that_writes_without_end_fails_and_the_search_goes_on(small_lab):
    lab = small_lab
    lab.problem()
    status = lab.search('[ "$HILLCLIMB_CANDIDATE" = c001 ] && yes > big; echo 3 > solution.py', 1)
    assert "ran out of disk" in lab.events("attempt")[0]["error"]
    assert status["best"]["score"] == 3
    assert shutil.disk_usage(lab.project / "runs").used < 8 * MIB


@in_both_sandboxes
def test_an_agent_that_turns_to_a_small_disk_is_ended_before_it_is_full(tmp_path, namespaces):
    lab = Lab(tmp_path, namespaces=namespaces)
    with small_disk(disk := lab.shared / "disk", "size=256m"), closing(lab):
        lab.start_daemon()
        lab.problem()
        # It starts after the first sample, and would fill the disk before the usual next one.
        (lab.shared / "write.py").write_text(
            f"import time\ntime.sleep(0.3)\nfile = open('{disk}/big', 'wb', 0)\n"
            f"while True: file.write(bytes({MIB})); time.sleep(0.01)"
        )
        first = f'[ "$HILLCLIMB_CANDIDATE" = c001 ] && {sys.executable} {lab.shared}/write.py'
        lab.search(f"{first}; echo 3 > solution.py", 1)
        error = lab.events("attempt")[0]["error"]
        assert_names(error, "ran out of disk", "MiB left")
        assert not (disk / "big").exists()


@in_both_sandboxes
def test_by_default_endless_allocation_ends_at_the_machines_limit(lab):
    lab.configure(memory={"limit": "256M"})
    lab.start_daemon()
    lab.problem(PYTHON_VERIFIER, baseline="print(0)")
    # Bounded, in case nothing stops it.
    hog = f"held = [b'x' * {MIB} for _ in range(2000)]"
    in_files = writing("open('/dev/shm/big', 'wb')", 2000)
    in_memfd = writing("open(os.memfd_create('big'), 'wb')", 2000)
    programs = [hog, in_memfd, *[in_files] * lab.namespaces, f"print(len(b'x' * {150 * MIB}))"]
    status = lab.search(lab.writing(*programs), len(programs))
    assert causes(lab) == ["out_of_memory"] * (len(programs) - 1) + [None]
    assert status["best"]["score"] == 150 * MIB

    agent = f'[ "$HILLCLIMB_CANDIDATE" = c001 ] && {sys.executable} {lab.shared}/c001'
    lab.search(f"{agent}; echo 'print(1)' > solution.py", 1)
    assert "ran out of memory" in lab.events("attempt")[0]["error"]
