"""`hillclimb exec` and `Client.exec`: a user's own command on leased cores."""

import json
import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from subprocess import PIPE

import psutil
import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    ECHO_VERIFIER,
    PATIENCE_S,
    await_exit,
    is_alive,
    needs_two_cpus,
    shared_daemon,
    until,
)
from workstation import workstation

from hillclimb_client import InvalidArgument
from hillclimb_client.execution import FORWARDED_SIGNALS
from hillclimbd.daemon.host.accounts import user_name
from hillclimbd.runner.sandbox.lease_variables import THREAD_VARIABLES

ALL = "--cpus", len(CPUS)
EXEC = shlex.join([sys.executable, "-m", "hillclimb_client", "exec"])

# Names each signal that it gets. It takes them one by one, so that few could merge unseen.
SIGNAL_ECHO = """
import os, signal, sys
if sys.argv[1:]:
    os.setpgrp()
wanted = signal.valid_signals() - {signal.SIGTSTP}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGALRM:
    print("got", number.name, flush=True)
"""


def holders(lab):
    return [core["holder"] for core in lab.client.ps()["cores"] if core["holder"]]


def await_free_cores(lab):
    next(m for m in lab.client.ledger_updates() if not any(c["holder"] for c in m["cores"]))


@contextmanager
def running(lab, *flags, script="echo $$; read _", **options):
    """Yield an exec once its script has printed a line. It ends with its standard input."""
    with lab.start("exec", *flags, "--", "sh", "-c", script, stdin=PIPE, **options) as process:
        process.first_line = process.stdout.readline().strip()
        assert process.first_line, process.stderr.read()
        yield process


@contextmanager
def queued(lab, *arguments):
    with lab.start("exec", *arguments) as process:
        process.first_line = process.stderr.readline()
        assert "waiting for" in process.first_line
        yield process


class Terminal:
    """An interactive shell on a pseudo-terminal."""

    def __init__(self, lab):
        self._master, slave = pty.openpty()
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=lab.environment | {"PS1": "prompt> "},
            cwd=lab.project,
        )
        os.close(slave)
        self._unread = b""
        self.expect("prompt> ")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        """Return what came before the text."""
        while text.encode() not in self._unread:
            assert select.select([self._master], [], [], PATIENCE_S)[0], self._unread
            self._unread += os.read(self._master, 4096)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def close(self):
        below = psutil.Process(self.shell.pid).children(recursive=True)
        os.close(self._master)
        self.shell.wait(PATIENCE_S)
        await_exit(*(process.pid for process in below))


@pytest.fixture
def terminal(lab):
    if not shutil.which("bash"):
        pytest.skip("there is no bash")
    terminal = Terminal(lab)
    yield terminal
    terminal.close()


def test_the_command_has_the_callers_surroundings_and_cannot_leave_its_lease(lab):
    lab.configure(gpus={"devices": ["3", "5"]})
    probe = f"""
import json, os, sys
os.sched_setaffinity(0, {CPUS})
seen = [list(os.sched_getaffinity(0)), os.getcwd(), dict(os.environ), sys.argv[1:], input()]
print(json.dumps(seen))
print("to stderr", file=sys.stderr)
"""
    command = sys.executable, "-c", probe, "--cpus", "--", ""
    own = {"MY_TOKEN": "kept", "OMP_NUM_THREADS": "64"}
    with lab.start("exec", "--gpus", 1, *command, environment=own, stdin=PIPE) as process:
        stdout, stderr = process.communicate("typed\n")
    cpus, folder, environment, arguments, typed = json.loads(stdout)
    assert len(cpus) == 1
    assert (folder, arguments, typed) == (str(lab.project), ["--cpus", "--", ""], "typed")
    assert stderr == "to stderr\n"
    assert environment == lab.environment | own | {
        **dict.fromkeys([*THREAD_VARIABLES, "HILLCLIMB_CPUS"], "1"),
        "CUDA_VISIBLE_DEVICES": "3",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "HILLCLIMB_SOCKET": str(lab.state / "hillclimbd.sock"),
    }
    without = lab.command("exec", "env", environment={"LANG": "C"}).stdout
    assert "CUDA_VISIBLE_DEVICES=\n" in without
    assert "LC_CTYPE" not in without
    assert not holders(lab)


@shared_daemon
def test_pipes_and_other_descriptors_pass_through(lab):
    script = f"""
        {EXEC} -- sh -c 'echo three >&3' 3>&1
        {{ {EXEC} -- yes; echo $? >&2; }} | head -1
        {EXEC} -- echo closed <&- 2>&-
        trap '' HUP; {EXEC} -- sh -c 'kill -HUP $$; echo ignored'
    """
    done = subprocess.run(["sh", "-c", script], env=lab.environment, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["three", "y", "closed", "ignored"], "141\n")
    with running(lab, script="echo up; read _") as process:
        # Only `hillclimb exec` itself and the command have the pipes.
        for helper in psutil.Process(process.pid).children(recursive=True)[:2]:
            until(lambda pid=helper.pid: os.readlink(f"/proc/{pid}/fd/1") == os.devnull)


@shared_daemon
def test_exit_codes_are_a_shells(lab):
    assert lab.command("exec", "--", "sh", "-c", "exit 42", code=42).stderr == ""
    lab.command("exec", "--", "sh", "-c", "kill -KILL $$", code=137)
    files = {"plain": "exit 7", "data": "", "orphan": "#!/no/such/shell\n", "junk": "\1\0\2"}
    lab.folder(".", files)
    for name in "plain", "orphan", "junk":
        (lab.project / name).chmod(0o755)
    lab.command("exec", "./plain", code=7)
    lab.command("exec", "./junk", code=126)
    lab.command("exec", "--", code=2)
    with running(lab, *ALL):  # These would wait if they were queued.
        for name, code in {"nothing": 127, "./data": 126, "/": 126, "./orphan": 126}.items():
            assert name in lab.command("exec", "--", name, code=code).stderr


def test_impossible_amounts_name_the_flags_of_exec(lab):
    lab.configure(memory={"limit": "1G"}, gpus={"devices": []})
    amounts = {"--cpus": (0, 99999), "--gpus": (-1, 1), "--memory": ("lots", "4", "4096", "2G")}
    for flag, values in amounts.items():
        for value in values:
            refusal = lab.command("exec", f"{flag}={value}", "--", "ls", code=1).stderr
            assert refusal.startswith("INVALID_ARGUMENT: ")
            assert flag in refusal
            assert "solution" not in refusal


@shared_daemon
@pytest.mark.parametrize("leaves_the_group", [False, True])
def test_each_signal_arrives_once_whether_sent_to_exec_or_to_its_group(lab, leaves_the_group):
    command = sys.executable, "-c", SIGNAL_ECHO, *["leave"] * leaves_the_group
    with lab.start("exec", "--", *command, start_new_session=True) as process:
        pid = int(process.stdout.readline().split()[1])
        for number in sorted(FORWARDED_SIGNALS):
            # Lower numbers are passed on first, so a second one would come before the marker.
            marker = signal.SIGUSR1 if number == signal.SIGTERM else signal.SIGTERM
            for send in os.kill, os.killpg:
                send(process.pid, number)
                assert process.stdout.readline() == f"got {number.name}\n"
                process.send_signal(marker)
                assert process.stdout.readline() == f"got {marker.name}\n"
        os.kill(pid, signal.SIGALRM)
        assert process.communicate() == ("", "")
    assert process.returncode == 0


@shared_daemon
def test_a_signal_that_kills_the_command_shows_in_the_exit_code(lab):
    with running(lab) as process:
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not holders(lab)


@shared_daemon
def test_job_control_at_a_terminal(lab, terminal):
    (lab.project / "echo.py").write_text(SIGNAL_ECHO)
    terminal.type(f"{EXEC} -- {sys.executable} echo.py\n")
    terminal.expect("ready ")
    command = psutil.Process(int(terminal.expect("\n")))
    terminal.type("\x03")
    terminal.expect("got SIGINT")
    terminal.type("\x1a")
    assert "SIGINT" not in terminal.expect("Stopped")
    until(lambda: command.status() == psutil.STATUS_STOPPED)
    assert len(holders(lab)) == 1
    terminal.type("fg\n")
    assert "SIGINT" not in terminal.expect("got SIGCONT")
    command.send_signal(signal.SIGALRM)
    assert "SIGINT" not in terminal.expect("prompt> ")

    reader = "echo ask$((1))ng; read word < /dev/tty; echo heard $word; exec cat"
    terminal.type(f"for n in 1 2; do {EXEC} -- sh -c '{reader}'; done\n")
    terminal.expect("ask1ng")
    terminal.type("hello\n")
    terminal.expect("heard hello")
    terminal.type("\x03")
    assert "ask1ng" not in terminal.expect("prompt> ")
    terminal.type("echo code $?\n")
    terminal.expect("code 130")
    assert not holders(lab)


@shared_daemon
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_waiting_exec_says_so_and_a_signal_takes_it_out_of_the_queue(lab, number):
    with running(lab, *ALL), queued(lab, "--", "touch", "ran") as waiter:
        assert "a core" in waiter.first_line
        assert [each["run_id"] for each in lab.client.ps()["queue"]] == ["exec"]
        waiter.send_signal(number)
        assert waiter.communicate() == ("", "")
        assert waiter.returncode == -number
        next(machine for machine in lab.client.ledger_updates() if not machine["queue"])
    assert not (lab.project / "ran").exists()


@shared_daemon
@pytest.mark.parametrize("ending", ["by itself", "by kill"])
def test_the_lease_lasts_until_a_daemonised_grandchild_is_gone(lab, ending):
    point = lab.checkpoint()
    script = f"(setsid sh -c '{point.hold()}' <&- >&- 2>&- &); exit 3"
    said = lab.command("exec", "--", "sh", "-c", script, code=3).stderr
    grandchild = int(point.reached())
    (holder,) = holders(lab)
    pid = int(holder["purpose"].rpartition("(pid ")[2].rstrip(")"))
    assert f"`kill {pid}`" in said
    point.release() if ending == "by itself" else os.kill(pid, signal.SIGTERM)
    await_free_cores(lab)
    assert not is_alive(grandchild)


@shared_daemon
@pytest.mark.parametrize("victim", ["exec", "group", "hc-exec", "hc-exec-watch"])
def test_sigkill_leaves_no_process_and_no_lease(lab, victim):
    script = "(setsid sh -c 'echo $$; exec sleep 600' &); read _"
    with running(lab, script=script, start_new_session=True) as process:
        below = psutil.Process(process.pid).children(recursive=True)
        assert int(process.first_line) in [each.pid for each in below]
        targets = {"exec": process.pid, "group": -process.pid} | {p.name(): p.pid for p in below}
        os.kill(targets[victim], signal.SIGKILL)
        assert process.wait() == (1 if victim.startswith("hc-") else -signal.SIGKILL)
        await_free_cores(lab)
        assert not is_alive(int(process.first_line))
        await_exit(*(each.pid for each in below))


def test_memory_is_reserved_and_held_to(lab):
    lab.configure(memory={"limit": "100M"})
    greedy = "import os, time; os.fork(); own = bytearray(b'x') * (40 << 20); time.sleep(600)"
    with running(lab, "--memory", "64M") as first:
        assert lab.client.ps()["memory"]["reserved_bytes"] == 64 << 20
        with queued(lab, "--memory", "64M", "--", sys.executable, "-c", greedy) as second:
            assert "64 MiB of memory" in second.first_line
            first.communicate("\n")
            assert "--memory" in second.stderr.read()
    assert (first.returncode, second.returncode) == (0, 137)
    assert lab.client.ps()["memory"]["reserved_bytes"] == 0


@needs_two_cpus
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_and_its_lease_outlive_the_daemon(lab, number):
    lab.configure(gpus={"devices": ["0"]})
    lab.problem()
    flags = *ALL, "--gpus", 1, "--memory", "1G"
    with running(lab, *flags, script="echo up; read _; exit 5") as process:
        run = lab.submit(evaluations=1)
        before = lab.client.ps()
        lab.kill_daemon(number)
        # The run goes on at once with the next daemon, and finds the cores taken.
        after = next(machine for machine in lab.client.ledger_updates() if machine["queue"])
        assert after["pid"] != before["pid"]
        assert [core["holder"] for core in after["cores"]] == [before["gpus"][0]["holder"]] * 2
        assert (after["gpus"], after["memory"]) == (before["gpus"], before["memory"])
        assert process.communicate("\n") == ("", "")
    assert process.returncode == 5
    lab.finish(run)


def test_a_command_that_ends_while_no_daemon_runs_leaves_no_lease(lab):
    with running(lab) as process:
        lab.kill_daemon()
        process.communicate("\n")
    assert process.returncode == 0
    assert not holders(lab)


def test_a_waiting_exec_queues_again_after_a_crash_and_gives_up_after_a_stop(lab):
    with running(lab, *ALL), queued(lab, "--", "touch", "ran") as waiter:
        lab.kill_daemon()
        assert "waiting for" in waiter.stderr.readline()
        lab.client.stop_daemon()
        assert waiter.wait() == 3
    assert not (lab.project / "ran").exists()


def test_a_daemon_is_not_idle_while_a_command_runs(lab):
    command = [sys.executable, "-m", "hillclimbd", "--idle-exit", "0.01"]
    with running(lab) as process:
        lab.client.stop_daemon()
        with subprocess.Popen(command, env=lab.environment, stderr=PIPE, text=True) as daemon:
            assert "event=ready" in daemon.stderr.readline()
            for _ in range(2):
                assert lab.json("daemon", "status")["pid"] == daemon.pid
            process.communicate("\n")
            assert daemon.wait(PATIENCE_S) == 0


@needs_two_cpus
def test_a_users_cap_and_totals_apply(lab):
    lab.configure(users={user_name(os.getuid()): {"max_cores": 1}})
    assert "max_cores" in lab.command("exec", "--cpus", 2, "--", "ls", code=1).stderr
    with running(lab) as first, queued(lab, "--", "echo", "second") as second:
        first.communicate("\n")
        assert second.stdout.read() == "second\n"
    (user,) = lab.client.ps()["users"]
    assert user["core_s"] > 0


def test_many_execs_do_not_crowd_out_other_work(lab):
    lab.configure(cores={"allowed": CPUS[:1]})
    order = lab.shared / "order"
    lab.problem(f"echo verifier >> {order}; {ECHO_VERIFIER}")
    lab.command("verify", "toy")  # So that the next one needs nothing but a lease.
    order.unlink()
    with ExitStack() as stack:
        first = stack.enter_context(running(lab))
        script = f"echo exec >> {order}"
        others = [stack.enter_context(queued(lab, "--", "sh", "-c", script)) for _ in range(4)]
        others.append(stack.enter_context(lab.start("verify", "toy")))
        next(machine for machine in lab.client.ledger_updates() if len(machine["queue"]) == 5)
        first.communicate("\n")
        assert [each.wait() for each in others] == [0] * 5
    assert order.read_text().split().index("verifier") <= 1


@shared_daemon
def test_an_exec_inside_an_exec_is_refused(lab):
    refusal = lab.command("exec", *ALL, "--", "sh", "-c", f"{EXEC} -- ls", code=1).stderr
    assert refusal.startswith("FAILED_PRECONDITION: ")


@shared_daemon
def test_agents_and_verifiers_may_not_call_it(lab):
    attempt = f"{EXEC} -- touch {lab.shared}/ran 2>> {lab.shared}/said"
    lab.problem(f"{attempt}; {ECHO_VERIFIER}")
    lab.search(f"{attempt}; {COUNTING_AGENT}", evaluations=1, settings={"sandbox": "off"})
    codes = [line.partition(":")[0] for line in (lab.shared / "said").read_text().splitlines()]
    assert codes == ["PERMISSION_DENIED"] * (1 + len(lab.events("replicate")))
    assert not (lab.shared / "ran").exists()


def test_another_user_of_a_root_daemon_whose_command_line_stays_private():
    with workstation() as machine:
        alice, bob = machine.alice, machine.bob
        with running(alice, *ALL, script=": sekrit; id -u; read _") as process:
            assert process.first_line == str(alice.uid)
            machine.kill_daemon()
            machine.boot()
            assert "sekrit" in alice.command("ps").stdout
            seen = bob.json("ps")
            assert "sekrit" not in json.dumps(seen)
            holder = {"user": "alice", "run_id": None, "search": None, "purpose": "exec"}
            assert seen["cores"][0]["holder"] == holder
            with queued(bob, "--", "id", "-u") as waiter:
                process.communicate("\n")
                assert waiter.stdout.read() == f"{bob.uid}\n"
        assert "PERMISSION_DENIED" in machine.carol.command("exec", "ls", code=1).stderr


@shared_daemon
def test_an_interrupted_python_call_kills_its_command(lab):
    call = "from hillclimb_client import Client; Client().exec(['sh', '-c', 'echo $$; read _'])"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), PIPE)
    with subprocess.Popen([sys.executable, "-c", call], env=lab.environment, **pipes) as script:
        command = int(script.stdout.readline())
        script.send_signal(signal.SIGINT)
        assert script.wait() == -signal.SIGINT
        assert not is_alive(command)
    assert not holders(lab)


@shared_daemon
def test_from_python(lab):
    client, handlers = lab.client, list(map(signal.getsignal, FORWARDED_SIGNALS))
    script = 'echo "$HILLCLIMB_CPUS $PWD $HOME"; exit 4'
    with (lab.root / "out").open("w") as out:
        assert client.exec(["sh", "-c", script], cpus=len(CPUS), memory="1G", stdout=out) == 4
    assert (lab.root / "out").read_text() == f"{len(CPUS)} {lab.project} {lab.user_home}\n"
    assert client.exec(["sh", "-c", "kill $$"]) == -signal.SIGTERM
    with pytest.raises(FileNotFoundError):
        client.exec(["nothing"])
    for command, options in ("ls", {}), (["ls"], {"cpus": 99999}), (["ls"], {"stdout": PIPE}):
        with pytest.raises(InvalidArgument):
            client.exec(command, **options)
    with running(lab, *ALL) as first:
        assert client.exec(["sh", "-c", ":"], on_progress=lambda _: first.stdin.close()) == 0
    assert list(map(signal.getsignal, FORWARDED_SIGNALS)) == handlers
    assert not holders(lab)
