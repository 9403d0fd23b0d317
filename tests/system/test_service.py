"""The system service under real systemd. These run in order, inside the VM, as root."""

import json
import os
import signal
from pathlib import Path

from guest import ALICE, BOB, CAROL, HILLCLIMBD, UNIT_CGROUP, gated, main_pid, shell, until

CONFIG = Path("/etc/hillclimb/hillclimbd.yaml")


def test_one_command_installs_it():
    for user in ALICE, BOB, CAROL:
        user.create()
    assert "Use sudo" in ALICE.run(f"{HILLCLIMBD} install", code=1)
    assert "usermod -aG hillclimb" in shell(f"{HILLCLIMBD} install")
    shell("usermod -aG hillclimb alice; usermod -aG hillclimb bob")
    assert shell("systemctl is-enabled hillclimbd.service hillclimbd.socket") == "enabled\n" * 2
    assert "a cgroup for each step (cpuset, memory, pids)" in ALICE.run("hillclimb doctor")
    assert "PERMISSION_DENIED" in CAROL.run("hillclimb list", code=1)
    print(shell("systemd-analyze security hillclimbd | tail -n 1"))


def test_two_users_get_cpusets_and_their_runs_outlast_a_killed_daemon():
    runs = {
        user: user.submit(gated(7, "/srv/go"), "--solution-memory 200M") for user in (ALICE, BOB)
    }
    steps = {user: user.held_step() for user in runs}
    leased = {c["holder"]["user"]: c["cpus"] for c in BOB.json("ps")["cores"] if c["holder"]}
    for user, step in steps.items():
        assert step.parent == UNIT_CGROUP / f"user-{user.uid}"
        first_thread, _sibling = leased[user.name]
        assert (step / "cpuset.cpus.effective").read_text() == f"{first_thread}\n"
        assert (step / "memory.max").read_text() == f"{200 << 20}\n"
        assert (step / "pids.max").read_text() == "4096\n"
        user.run(f"sh -c 'echo max > {step}/memory.max'", code=2)
    ALICE.run(f"sh -c 'echo 1 > {steps[BOB]}/cgroup.kill'", code=2)
    assert "PERMISSION_DENIED" in BOB.run(f"hillclimb stop {runs[ALICE]}", code=1)

    os.kill(killed := main_pid(), signal.SIGKILL)
    until(lambda: main_pid() not in (0, killed))
    Path("/srv/go").touch()
    for user, run in runs.items():
        assert user.replicate(run)["score"] == 7
        assert user.json(f"status {run}")["spent"]["evaluations"] == 1
        assert shell(f"find {user.home}/runs ! -user {user.name}") == ""
    assert not list(UNIT_CGROUP.glob("user-*/step-*"))


def test_the_kernel_enforces_the_memory_cap():
    hungry = "python3 -c 'print(len(b\"x\" * (256 << 20)))'"
    replicate = ALICE.replicate(ALICE.submit(hungry, "--solution-memory 64M"))
    assert replicate["cause"] == "out_of_memory"
    assert 60 << 20 < replicate["peak_memory_bytes"] <= 65 << 20
    assert "oom" in shell("dmesg").lower()


def test_steps_have_namespaces_under_the_unit_also_for_root():
    shell("cp -r /home/alice/toy /home/alice/hillclimb.yaml /root")
    private = "set -e; mkdir -p ~/.cache; touch /tmp/mine /dev/shm/mine ~/.cache/mine; echo 3"
    assert ALICE.json("doctor")["sandbox"]["namespaces"]
    assert ALICE.replicate(ALICE.submit(private))["score"] == 3
    Path("/root/mine.py").write_text(private)
    verified = shell("cd /root; hillclimb verify toy --solution mine.py --json")
    assert json.loads(verified)["score"] == 3
    assert shell("find /tmp /dev/shm /home /root -name mine") == ""


def test_two_steps_that_allocate_without_end_never_wake_the_kernels_killer():
    shell("dmesg --clear")
    endless = "python3 -c 'held = [b\"x\" * (1 << 20) for _ in iter(int, 1)]'"
    runs = {user: user.submit(endless) for user in (ALICE, BOB)}
    assert [user.replicate(run)["cause"] for user, run in runs.items()] == ["out_of_memory"] * 2
    assert "global_oom" not in shell("dmesg")


def test_cpu_time_counts_children_that_nobody_waited_for():
    unwaited = """python3 -c '
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
done, done_end = os.pipe()
if not os.fork():
    while time.process_time() < 10: pass
    os._exit(0)
os.close(done_end); os.read(done, 1); print(1)'"""
    assert BOB.replicate(BOB.submit(unwaited))["cpu_s"] >= 10


def test_reload_reports_a_bad_file_and_applies_a_good_one():
    before = CONFIG.read_text()
    CONFIG.write_text(before + "limits: {max_step_task: 20}\n")
    shell("systemctl reload hillclimbd", code=1)
    CONFIG.write_text(before + "limits: {max_step_tasks: 20}\n")
    shell("systemctl reload hillclimbd")
    replicate = BOB.replicate(BOB.submit("while :; do tail -f /dev/null & done"))
    assert (replicate["cause"], "fork" in replicate["output"]) == ("crash", True)


def test_the_watchdog_replaces_a_daemon_that_hangs():
    os.kill(hung := main_pid(), signal.SIGSTOP)
    until(lambda: main_pid() not in (0, hung))
    assert ALICE.json("ps")["pid"] == main_pid()


def test_a_drained_daemon_comes_back_with_the_next_command():
    BOB.run("hillclimb verify toy")
    totals = ALICE.json("ps")["users"]
    shell("hillclimb daemon stop --drain")
    until(lambda: not main_pid())
    assert ALICE.json("ps")["users"] == totals != []


def test_journald_has_its_lines_with_their_priority():
    entries = map(json.loads, shell("journalctl -u hillclimbd -o json").splitlines())
    ready = next(each for each in entries if "event=ready" in each["MESSAGE"])
    assert (ready["PRIORITY"], ready["MESSAGE"].split()[0]) == ("6", "level=info")
    assert "Traceback" not in shell("journalctl -u hillclimbd")


def test_a_run_is_in_progress_when_the_power_goes():
    shell("sync")
    ALICE.submit(gated(8, "/srv/go-on"))
    ALICE.held_step()
    # The test's own files. The daemon has had to sync those that it needs.
    shell(f"sync {ALICE.home}/candidate")
