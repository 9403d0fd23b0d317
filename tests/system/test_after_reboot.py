"""The second boot of the VM."""

import os
from pathlib import Path

from guest import ALICE, BOB, HILLCLIMBD, shell, until


def test_the_run_goes_on_with_nobody_logged_in():
    ALICE.held_step()
    Path("/srv/go-on").touch()
    assert ALICE.replicate("latest")["score"] == 8
    assert ALICE.run("hillclimb journal").count('"event": "attempt"') == 1


def test_one_command_removes_it():
    assert "system service" in BOB.run(f"{HILLCLIMBD} install --user", code=1)
    shell(f"{HILLCLIMBD} uninstall")
    places = "/etc/systemd /etc/sysusers.d /usr/local/bin /run"
    assert shell(f"find {places} -name 'hillclimb*' ! -type d") == ""
    shell("pgrep -u alice,bob", code=1)
    assert list(Path("/var/lib/hillclimb/journals").glob("*/*.db"))


def test_the_user_unit():
    shell(f"systemctl start user@{BOB.uid}")
    until(lambda: os.path.exists(f"/run/user/{BOB.uid}/systemd/private"))
    BOB.run("hillclimb daemon start")
    assert "enable-linger" in BOB.run(f"{HILLCLIMBD} install --user")
    said = BOB.run("hillclimb doctor")
    assert "loginctl enable-linger bob" in said
    assert "a cgroup for each step (memory, pids)" in said

    hungry = "python3 -c 'print(len(b\"x\" * (256 << 20)))'"
    assert BOB.replicate(BOB.submit(hungry, "--solution-memory 64M"))["cause"] == "out_of_memory"
    BOB.run("systemctl --user reload hillclimbd")
    BOB.run(f"{HILLCLIMBD} uninstall --user")
    BOB.run("hillclimb daemon status", code=3)
