"""A real daemon, and a project folder to submit from."""

import itertools
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import NoDaemon
from hillclimb_client.protocol.locations import socket_address
from hillclimbd.model.layer_merging import merge
from hillclimbd.runner.sandbox import landlock
from hillclimbd.runner.sandbox.namespaces import obstacle

# Tests behave the same on any machine because their daemons get two CPUs.
CPUS = sorted(os.sched_getaffinity(0))[:2]
PATIENCE_S = 60
REPOSITORY = Path(__file__).parents[1]

# Most problems here score a one-line solution by its text.
ECHO_VERIFIER = 'cat "$HILLCLIMB_SOLUTION" > "$HILLCLIMB_RESULT"'
SHELL_VERIFIER = '. "$HILLCLIMB_SOLUTION"'
PYTHON_VERIFIER = 'exec "$HILLCLIMB_PYTHON" "$HILLCLIMB_SOLUTION" > "$HILLCLIMB_RESULT"'
# Gives c001 the score 1, c002 the score 2, and so on.
COUNTING_AGENT = 'expr "${HILLCLIMB_CANDIDATE#c}" + 0 > solution.py'

_TOOLS = "sh bash cat cp echo env expr head kill ln ls mkdir mkfifo mv rm sed setsid sleep touch tr"
_TOOLS += " id yes dirname chmod grep cut wc printf"


needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
# Starting a daemon and a runner is most of a short test. One that is shared holds no earlier run.
shared_daemon = pytest.mark.daemon(shared=True)
own_daemon = pytest.mark.daemon(shared=False)
needs_landlock = pytest.mark.skipif(not landlock.abi(), reason="the kernel has no Landlock")
needs_namespaces = pytest.mark.skipif(bool(obstacle()), reason=f"no namespaces: {obstacle()}")
_WITHOUT = pytest.param(False, id="landlock", marks=needs_landlock)
without_namespaces = pytest.mark.parametrize("namespaces", [_WITHOUT])
in_both_sandboxes = pytest.mark.parametrize(
    "namespaces", [pytest.param(True, id="namespaces", marks=needs_namespaces), _WITHOUT]
)


@contextmanager
def raising(kind, *named, reason_code=None):
    """The block must raise this kind of error, whose message has the `named` things in it."""
    with pytest.raises(kind) as raised:
        yield
    assert reason_code in (None, raised.value.reason_code), raised.value
    assert_names(str(raised.value), *named)


def assert_names(message, *named):
    """For a user's own names and paths, settings, flags and commands, and not for phrases."""
    assert [each for each in named if str(each) not in message] == [], message


def naming(messages, *named):
    """Return the messages, such as warnings, that have all of these in them."""
    return [each for each in messages if all(str(name) in each for name in named)]


def most_at_once(events):
    edges = sorted([(e["started_at"], 1) for e in events] + [(e["ended_at"], -1) for e in events])
    return max(itertools.accumulate(change for _, change in edges))


def below(folder, pattern="*"):
    """Like `rglob`, which fails when a running search removes a folder that it has yet to list."""
    paths = (Path(at, name) for at, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in paths if path.match(pattern)]


def holds(path, text):
    with suppress(FileNotFoundError):
        return path.is_file() and not path.is_symlink() and text.encode() in path.read_bytes()
    return False


def tools_folder(folder):
    """A PATH with a few plain tools, so that no test can find an agent that is installed here."""
    folder.mkdir()
    for tool in _TOOLS.split():
        if found := shutil.which(tool):
            (folder / tool).symlink_to(found)
    return folder


def require_loopback_only():
    """Real agents and model servers must have no way to reach anything but the test."""
    interfaces = psutil.net_if_stats()
    up = {name for name, interface in interfaces.items() if interface.isup}
    assert up == {"lo"}, "run these tests through their target in the Makefile"


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def await_exit(*pids):
    for pid in pids:
        with suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb") as exited:
            assert select.select([exited], [], [], PATIENCE_S)[0], f"process {pid} lives on"


def until(condition):
    """Wait for something that no event tells of."""
    give_up_at = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < give_up_at, "it never came about"
        time.sleep(0.01)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def notifications():
    """A socket such as systemd hears a service on."""
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind("")
    manager.settimeout(PATIENCE_S)
    return manager


def address_of(manager):
    return "@" + manager.getsockname()[1:].decode()


@contextmanager
def outside_load(cpu):
    spin = f"import os\nos.sched_setaffinity(0, [{cpu}])\nprint(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def scoring(expression):
    """`value` is a solution's first word. `own` draws by its text and the seed, `both` by seed."""
    return f"""exec "$HILLCLIMB_PYTHON" -IS -c '
import os, random, time
text, seed = open("solution.py").read(), int(os.environ.get("HILLCLIMB_REPLICATE_SEED", 0))
value, own, both = float(text.split()[0]), random.Random(f"{{text}}{{seed}}"), random.Random(seed)
score = {expression}
open("out.txt", "w").write(repr(score))
print(score)
' > "$HILLCLIMB_RESULT"
"""


class Checkpoint:
    """Lets a test know that a step has reached a point, and hold it there."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self._pipes = {}
        for name in "reached", "release":
            os.mkfifo(folder / name)
            self._pipes[name] = os.open(folder / name, os.O_RDWR)

    def tell(self, text="$$"):
        """Shell code that sends one line to `reached`."""
        return f'echo "{text}" > {self._folder}/reached'

    def hold(self, text="$$"):
        return f"{self.tell(text)}; read _ < {self._folder}/release"

    def reached(self):
        line = b""
        while not line.endswith(b"\n"):
            assert select.select([self._pipes["reached"]], [], [], PATIENCE_S)[0], "never reached"
            line += os.read(self._pipes["reached"], 1)
        return line.decode().strip()

    def release(self, steps=1):
        os.write(self._pipes["release"], b"\n" * steps)

    def close(self):
        for descriptor in self._pipes.values():
            os.close(descriptor)


class RawConnection:
    """The protocol by hand, as a client in another language would speak it."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        with socket_address(str(path)) as address:
            self._socket.connect(address)
        self._lines = self._socket.makefile("rb")
        self.greeting = self.receive()

    def receive(self):
        return json.loads(self._lines.readline())

    def post(self, method, number=1, /, **params):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        self._socket.sendall(json.dumps(request).encode() + b"\n")

    def call(self, method, **params):
        self.post(method, **params)
        return self.receive()

    def send(self, line):
        with suppress(ConnectionError):
            self._socket.sendall(line + b"\n")
        return self.receive()

    def close(self):
        self._lines.close()
        self._socket.close()


class Command(subprocess.Popen):
    def __exit__(self, kind, *error):
        if kind:  # Or a test that has failed would wait for a command that may never end.
            self.kill()
        super().__exit__(kind, *error)


class Lab:
    def __init__(self, root, host=None, claim_group=None, namespaces=True):
        """With a `host`, it uses that lab's daemon.

        Tests that run side by side lease the same CPUs, so each daemon is in a claim group of its
        own unless one is named.
        """
        self.claim_group = claim_group or uuid.uuid4().hex
        self.namespaces = namespaces
        self.root = root
        self.host = host
        self.state = host.state if host else root / "state"
        self.project = root / "project"
        self.user_home = root / "user"
        # Steps may write here.
        self.shared = root / "shared"
        for folder in self.state, self.project, self.user_home / ".config/hillclimb", self.shared:
            folder.mkdir(parents=True, exist_ok=True)
        self.environment = {
            "PATH": str(tools_folder(root / "bin")),
            "HOME": str(self.user_home),
            "LANG": "C.UTF-8",
            "HILLCLIMB_HOME": str(self.state),
        }
        self.user_config = self.user_home / ".config/hillclimb/config.yaml"
        defaults = {
            "paths": {"runtime_python": sys.executable},
            "sandbox": {"write": [str(self.shared)]},
        }
        self.user_config.write_text(yaml.safe_dump(defaults))
        self._checkpoints = []
        if host:
            host.start_daemon()
        else:
            self.configure()

    def start_daemon(self):
        if self.namespaces or (self.state / "hillclimbd.sock").exists():
            self.client.start_daemon()
        else:
            command = [sys.executable, "-m", "hillclimb_client", "daemon", "start"]
            command = [sys.executable, Path(__file__).with_name("no_namespaces.py"), *command]
            subprocess.run(command, cwd=self.project, env=self.environment, check=True)

    @property
    def client(self):
        return FullClient(str(self.project), self.environment)

    def configure(self, **machine):
        assert not self.host, "mark the test with own_daemon"
        defaults = {
            "concurrency": {"machine_max_agents": 4},
            "cores": {"allowed": CPUS, "smt": "share"},
            "claims": {"group": self.claim_group},
        }
        (self.state / "hillclimbd.yaml").write_text(yaml.safe_dump(merge(defaults, machine)))

    def fake_gpus(self, *uuids):
        """Put an nvidia-smi on PATH that lists these."""
        rows = "".join(f"echo '{index}, {each}'\n" for index, each in enumerate(uuids))
        (program := self.root / "bin/nvidia-smi").write_text(f"#!/bin/sh\n{rows}")
        program.chmod(0o755)

    def checkpoint(self):
        self._checkpoints.append(Checkpoint(self.shared / f"checkpoint{len(self._checkpoints)}"))
        return self._checkpoints[-1]

    def problem(self, verifier=ECHO_VERIFIER, baseline="0\n", name="toy", replicates=1, **keys):
        folder = self.project / "problems" / name
        folder.mkdir(parents=True, exist_ok=True)
        stated = {
            "metric": "points",
            "higher_is_better": True,
            "evaluation": {"n_replicates": replicates},
        }
        if baseline is not None:
            (folder / "baseline.py").write_text(textwrap.dedent(baseline))
            stated["baseline"] = "baseline.py"
        (folder / "problem.yaml").write_text(yaml.safe_dump(merge(stated, keys)))
        (folder / "description.md").write_text("Make the points go up.\n")
        (folder / "verifier.sh").write_text(f"#!/bin/sh\n{textwrap.dedent(verifier)}\n")
        return folder

    def folder(self, name, files):
        """Write files below the project, and return their folder."""
        for path, text in files.items():
            (target := self.project / name / path).parent.mkdir(parents=True, exist_ok=True)
            target.write_text(textwrap.dedent(text).lstrip("\n"))
        return self.project / name

    def prompt(self, status, candidate):
        return (self.candidate_folder(status, candidate) / "prompt.md").read_text()

    def writing(self, *solutions):
        """An agent that writes these solutions, as c001, c002 and so on."""
        for number, solution in enumerate(solutions, 1):
            (self.shared / f"c{number:03d}").write_text(textwrap.dedent(solution))
        return f'cp "{self.shared}/$HILLCLIMB_CANDIDATE" solution.py'

    def submit(self, agent=COUNTING_AGENT, evaluations=None, settings=(), problem="toy", **options):
        stated = {"agent_command": agent, "budget.max_evaluations": evaluations, **dict(settings)}
        stated = {key: value for key, value in stated.items() if value is not None}
        return self.client.submit(str(problem), stated, **options)["run_id"]

    def finish(self, run, state="completed", patience_s=PATIENCE_S, reason_code=None):
        status = self.client.wait(run, patience_s)
        assert status["state"] == state, status["reason"]
        assert reason_code in (None, status["reason_code"]), status["reason"]
        return status

    def search(self, *arguments, **options):
        return self.finish(self.submit(*arguments, **options))

    def events(self, kind, run="latest"):
        return [event for event in self.client.events(run) if event["event"] == kind]

    def replicates(self, run="latest", split="validation"):
        """Those that count: tests that run side by side may have some measured again."""
        found = self.events("replicate", run)
        return [event for event in found if event["split"] == split and not event["discarded"]]

    def verdicts(self, run="latest"):
        return {event["candidate"]: event for event in self.events("candidate", run)}

    def await_event(self, run, kind, **keys):
        wanted = ({"event": kind} | keys).items()
        return next(e for e in self.client.events(run, follow=True) if wanted <= e.items())

    def candidate_folder(self, status, candidate, search="s1"):
        return Path(status["folder"], "searches", search, "candidates", candidate)

    def start(self, *arguments, cwd=None, environment=(), **options):
        return Command(
            [sys.executable, "-m", "hillclimb_client", *map(str, arguments)],
            cwd=cwd or self.project,
            env=self.environment | dict(environment),
            **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options),
        )

    def command(self, *arguments, code=0, **options):
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(timeout=2 * PATIENCE_S)
        assert "Traceback" not in stderr.partition("The end of the output:")[0]
        assert process.returncode == code, stdout + stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def refusal(self, code, *arguments, **options):
        """Return the message of a command that must be refused with this error code."""
        exit_code = {"UNAVAILABLE": 3, "RESOURCE_EXHAUSTED": 4}.get(code, 1)
        stderr = self.command(*arguments, code=exit_code, **options).stderr
        _, found, message = f"\n{stderr}".partition(f"\n{code}: ")
        assert found, stderr
        return message

    def json(self, *arguments, **options):
        return strict_json(self.command(*arguments, "--json", **options).stdout)

    def connect(self):
        if not (path := self.state / "hillclimbd.sock").exists():
            self.client.start_daemon()
        return RawConnection(path)

    def files_holding(self, secret):
        return [path for path in below(self.state) + below(self.project) if holds(path, secret)]

    def await_wait(self, run, wait_code):
        """Return the run's status once one of its jobs has this `wait_code`."""
        statuses = (update["status"] for update in self.client.updates(run) if "status" in update)
        return next(
            status
            for status in statuses
            if any(job["wait_code"] == wait_code for job in status["searches"][0]["work"])
        )

    def daemon(self):
        return psutil.Process(self.client.daemon_status()["pid"])

    def processes(self, name):
        return [each for each in self.daemon().children(recursive=True) if each.name() == name]

    def kill_daemon(self, number=signal.SIGKILL):
        """Return once the daemon and everything below it are gone."""
        daemon = self.daemon()
        below = daemon.children(recursive=True)
        daemon.send_signal(number)
        await_exit(daemon.pid, *(process.pid for process in below))

    def close_checkpoints(self):
        for checkpoint in self._checkpoints:
            checkpoint.close()

    def close(self):
        if self.host:
            self.client.stop_all(graceful=False)
            for run in self.client.runs():
                self.client.remove(run["run_id"], best=True)
        else:
            with suppress(NoDaemon):
                self.client.stop_daemon()
        self.close_checkpoints()
        strays = [
            process
            for process in psutil.process_iter(["cwd"])
            if (process.info["cwd"] or "").startswith(f"{self.root}/")
        ]
        for process in strays:
            process.kill()
        assert not strays
        if (log := self.state / "hillclimbd.log").exists():
            said = log.read_text()
            log.write_text("")  # The next test on this daemon is not to blame.
            assert "Traceback" not in said, said
