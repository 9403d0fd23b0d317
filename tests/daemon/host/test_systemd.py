"""The units, and the daemon's side of them, as far as they can be run without systemd as PID 1."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from harness import REPOSITORY, address_of, notifications

from hillclimbd.daemon.host.systemd import lingers

UNITS = REPOSITORY / "systemd"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@needs("systemd-analyze")
@pytest.mark.parametrize("folder", [".", "user"])
def test_the_units_verify(tmp_path, folder):
    units = [UNITS / folder / f"hillclimbd.{kind}" for kind in ("service", "socket")]
    mode = ["--user"] * (folder == "user")
    checked = subprocess.run(
        ["systemd-analyze", *mode, "verify", "--recursive-errors=no", *units],
        env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (checked.returncode, "hillclimbd" in checked.stderr) == (0, False), checked.stderr


@needs("systemd-socket-activate")
def test_socket_activation_readiness_the_watchdog_and_the_journal(lab, tmp_path_factory):
    lab.problem(baseline="7")
    path = tmp_path_factory.mktemp("s") / "s"
    lab.environment["HILLCLIMB_SOCKET"] = str(path)
    journal, journal_end = os.pipe()
    with notifications() as manager, open(journal) as log:
        stream = os.fstat(journal_end)
        variables = {
            "HILLCLIMB_HOME": lab.state,
            "NOTIFY_SOCKET": address_of(manager),
            "WATCHDOG_USEC": 200_000,
            "JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}",
        }
        command = [shutil.which("systemd-socket-activate"), f"--listen={path}"]
        command += [f"--setenv={name}={value}" for name, value in variables.items()]
        command += [sys.executable, "-m", "hillclimbd"]
        with subprocess.Popen(command, env=lab.environment, stderr=journal_end) as daemon:
            os.close(journal_end)
            try:
                assert "Listening" in log.readline()
                assert lab.json("verify", "toy")["score"] == 7
                assert lab.client.daemon_status()["socket"] == str(path)
                (runner,) = psutil.Process(daemon.pid).children()
                assert not {"NOTIFY_SOCKET", "LISTEN_FDS"} & set(runner.environ())
                heard = [manager.recv(100) for _ in range(4)]
                assert heard.count(b"READY=1") == 1
                assert heard.count(b"WATCHDOG=1") == 3
            finally:
                daemon.send_signal(signal.SIGTERM)
            assert b"STOPPING=1" in iter(lambda: manager.recv(100), None)
        assert daemon.returncode == 0
        assert f"<6>level=info event=ready pid={daemon.pid} " in log.read()
    assert path.is_socket()


@pytest.mark.skipif(lingers(), reason="this user lingers")
def test_doctor_warns_of_a_daemon_that_stops_at_logout(lab):
    lab.environment["MANAGERPID"] = "1"
    said = lab.command("doctor").stdout
    assert "loginctl enable-linger" in said
    assert lab.json("doctor")["daemon"]["cgroup_controllers"] is None
    assert "Limits: held by the launcher" in said
