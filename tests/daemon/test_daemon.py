"""Finding, starting and talking to the daemon."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from harness import COUNTING_AGENT, PATIENCE_S, await_exit, raising, shared_daemon

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.locations import socket_address
from hillclimb_client.protocol.version import PROTOCOL, RELEASE


def foreground(lab, *arguments, **options):
    command = [sys.executable, "-m", "hillclimbd", *map(str, arguments)]
    return subprocess.Popen(
        command, env=lab.environment, stderr=subprocess.PIPE, text=True, **options
    )


def test_twenty_racing_commands_start_one_daemon(lab):
    racers = [lab.start("ps", "--json") for _ in range(20)]
    pids = {json.loads(racer.communicate()[0])["pid"] for racer in racers}
    assert pids == {lab.daemon().pid}
    assert (lab.state / "hillclimbd.log").read_text().count("event=ready") == 1


def test_start_status_and_stop(lab):
    assert lab.command("daemon", "status", code=3).stderr.startswith("UNAVAILABLE: ")
    pid = lab.json("daemon", "start")["pid"]
    assert f"pid {pid}" in lab.command("daemon", "status").stdout
    assert lab.json("daemon", "stop") == {"pid": pid}
    assert lab.json("daemon", "stop") == {"pid": None}


def test_a_named_socket_is_never_a_reason_to_start_a_daemon(lab):
    lab.command("list", code=3, environment={"HILLCLIMB_SOCKET": str(lab.root / "nothing")})
    lab.command("daemon", "status", code=3)


def test_a_daemon_in_the_foreground_with_a_long_socket_path(lab):
    path = lab.root / ("long" * 30) / "daemon.sock"
    with foreground(lab, "--socket", path, "--state-dir", lab.root / "other", umask=0) as daemon:
        assert "event=ready" in daemon.stderr.readline()
        assert stat.S_IMODE(path.stat().st_mode) == (0o666 if os.getuid() == 0 else 0o600)
        assert lab.json("ps", environment={"HILLCLIMB_SOCKET": str(path)})["pid"] == daemon.pid

        lab.configure(limits={"max_active_runs": -1})
        daemon.send_signal(signal.SIGHUP)
        assert "limits.max_active_runs" in daemon.stderr.readline()
        daemon.terminate()
    assert daemon.returncode == 0


def test_one_daemon_for_each_state_folder_and_socket(lab):
    pid = lab.client.start_daemon()["pid"]
    taken_socket = "--socket", lab.state / "hillclimbd.sock", "--state-dir", lab.root / "other"
    for arguments, refusal in ((), "Another hillclimbd"), (taken_socket, "Cannot listen"):
        with foreground(lab, *arguments) as second:
            assert refusal in second.communicate()[1]
        assert second.returncode == 1
    assert lab.daemon().pid == pid


def test_an_idle_daemon_exits_but_not_during_a_run(lab):
    lab.problem()
    with foreground(lab, "--idle-exit", 1) as daemon:
        daemon.stderr.readline()
        lab.submit(f"sleep 2; {COUNTING_AGENT}", evaluations=1)
        assert "state=completed" in daemon.communicate(timeout=PATIENCE_S)[1]
    assert daemon.returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cores: {smt: maybe}", "cores.smt should be 'isolate' or 'share'"),
        ("cores: {allowed: 99999}", "cores.allowed names CPU 99999"),
        ("cores: {agent_floor: 99999}", "cores.agent_floor"),
        ("limit: {max_active_runs: 3}", "Did you mean limits?"),
    ],
)
def test_bad_machine_settings_are_named(lab, text, cause):
    (lab.state / "hillclimbd.yaml").write_text(text)
    refusal = lab.command("list", code=1).stderr
    assert refusal.startswith(f"INVALID_ARGUMENT: {lab.state}/hillclimbd.yaml: ")
    assert cause in refusal


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT])
def test_a_run_outlives_the_terminal_that_started_it(lab, number):
    lab.problem()
    point = lab.checkpoint()
    arguments = (
        "toy",
        "--agent-command",
        f"{point.hold()}; {COUNTING_AGENT}",
        "--max-evaluations",
        1,
    )
    with lab.start("run", *arguments, "--follow", start_new_session=True) as client:
        while "baseline" not in client.stdout.readline():
            assert client.poll() is None
        point.reached()
        daemon = lab.daemon().pid
        os.killpg(client.pid, number)
        assert ("Detached" in client.communicate()[1]) == (number == signal.SIGINT)
    point.release()
    assert lab.finish("latest")["best"]["score"] == 1
    assert lab.daemon().pid == daemon


def test_a_follower_does_not_restart_a_daemon_that_was_stopped(lab):
    lab.problem()
    lab.submit("sleep 600")
    with lab.start("logs", "-f") as follower:
        follower.stdout.readline()
        lab.client.stop_daemon()
        assert "hillclimb daemon start" in follower.communicate()[1]
    assert follower.returncode == 3
    lab.command("daemon", "status", code=3)


@pytest.mark.parametrize(("protocol", "code"), [(PROTOCOL, 0), (PROTOCOL + 1, 1)])
def test_another_release_works_and_another_protocol_is_refused(lab, protocol, code):
    def answer():
        with server.accept()[0] as connection, connection.makefile("rw") as link:
            greeting = {"protocol": protocol, "release": "9.9.9", "pid": 1}
            print(json.dumps({"method": "hello", "params": greeting}), file=link, flush=True)
            if link.readline():
                print(json.dumps({"id": 1, "result": {"runs": []}}), file=link, flush=True)

    path = str(lab.root / "other.sock")
    with socket.socket(socket.AF_UNIX) as server, socket_address(path) as address:
        server.bind(address)
        server.listen()
        (thread := threading.Thread(target=answer)).start()
        said = lab.command("list", code=code, environment={"HILLCLIMB_SOCKET": path}).stderr
        thread.join()
    assert not code or all(part in said for part in ("9.9.9", RELEASE, "hillclimb daemon stop"))


@shared_daemon
def test_a_client_of_another_protocol_touches_no_run(lab, monkeypatch):
    lab.problem()
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", evaluations=1)
    point.reached()
    with monkeypatch.context() as later_client:
        later_client.setattr("hillclimb_client.protocol.connection.PROTOCOL", PROTOCOL + 1)
        with raising(FailedPrecondition, f"protocol {PROTOCOL}", f"protocol {PROTOCOL + 1}"):
            lab.client.stop(run)
    point.release()
    assert lab.finish(run)["best"]["score"] == 1


def test_bad_requests_get_errors_and_harm_nothing(lab):
    with closing(lab.connect()) as connection:
        assert connection.send(b"not json")["error"]["code"] == -32700
        assert connection.send(b"[1]")["error"]["code"] == -32600
        unknown = connection.call("statu")["error"]
        assert (unknown["code"], "status" in unknown["message"]) == (-32601, True)
        assert connection.call("status", run=5)["error"]["data"] == {"code": "INVALID_ARGUMENT"}
        assert connection.call("list")["result"] == {"runs": []}
        too_long = connection.send(b"x" * (5 << 20))
        assert too_long["error"]["data"] == {"code": "RESOURCE_EXHAUSTED"}
    assert lab.client.runs() == []


def test_a_client_that_never_reads_delays_nothing(lab):
    lab.problem()
    point = lab.checkpoint()
    agent = f'[ "$HILLCLIMB_CANDIDATE" != c001 ] || {{ {point.hold()}; }}; {COUNTING_AGENT}'
    run = lab.submit(agent, evaluations=60)
    with closing(lab.connect()) as connection:
        for number in range(20):
            connection.post("events", number, run=run, follow=True, status=True)
        point.release()
        lab.finish(run)
        await_exit(lab.client.stop_daemon()["pid"])


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to act as a second user")
def test_another_user_is_refused(lab):
    lab.client.start_daemon()
    with open(os.open(lab.state / "hillclimbd.sock", os.O_PATH), "rb") as path:
        (lab.state / "hillclimbd.sock").chmod(0o666)
        as_nobody = f"""
import os, socket, sys
os.setuid(65534)
with socket.socket(socket.AF_UNIX) as link:
    link.connect("/proc/self/fd/{path.fileno()}")
    print(link.makefile().readline().strip(), flush=True)
    sys.stdin.read()
"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [path.fileno()]}
        with subprocess.Popen([sys.executable, "-c", as_nobody], **pipes) as other:
            assert (
                json.loads(other.stdout.readline())["error"]["data"]["code"] == "PERMISSION_DENIED"
            )
