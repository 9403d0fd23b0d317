"""Acting as the users of the VM."""

import json
import subprocess
import time
from pathlib import Path

HILLCLIMBD = "/opt/hillclimbd/bin/hillclimbd"
UNIT_CGROUP = Path("/sys/fs/cgroup/system.slice/hillclimbd.service")
# Emulation makes everything some thirty times slower.
PATIENCE_S = 400

PROBLEM = {
    "problem.yaml": "metric: points\nhigher_is_better: true\nbaseline: baseline.py\n",
    "description.md": "Make the points go up.\n",
    "baseline.py": "echo 0\n",
    "verifier.sh": '#!/bin/sh\nsh "$HILLCLIMB_SOLUTION" > "$HILLCLIMB_RESULT"\n',
    "../hillclimb.yaml": "paths: {runtime_python: /usr/bin/python3}\nbudget: {total_s: 1h}\n",
}


def shell(command, code=0):
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, timeout=PATIENCE_S, cwd="/"
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(code)


def until(condition):
    """Nothing announces what systemd and the kernel do, short of D-Bus."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return value


def main_pid():
    return int(shell("systemctl show --value --property MainPID hillclimbd"))


class User:
    def __init__(self, name):
        self.name = name
        self.home = Path("/home", name)

    def create(self):
        shell(f"useradd --create-home {self.name}")
        (self.home / "toy").mkdir()
        for name, text in PROBLEM.items():
            (self.home / "toy" / name).write_text(text)
        shell(f"chown -R {self.name}: {self.home}; chmod 700 {self.home}")

    @property
    def uid(self):
        return int(shell(f"id -u {self.name}"))

    def run(self, command, code=0):
        """With no login session."""
        variables = f"HOME={self.home} XDG_RUNTIME_DIR=/run/user/{self.uid}"
        variables += " PATH=/usr/local/bin:/usr/bin:/opt/hillclimbd/bin"
        become = f"setpriv --reuid {self.name} --regid {self.name} --init-groups env -i {variables}"
        return shell(f"cd {self.home} && {become} {command}", code)

    def json(self, arguments):
        return json.loads(self.run(f"hillclimb {arguments} --json"))

    def submit(self, solution, flags=""):
        """Start a run whose one candidate is this shell script."""
        (self.home / "candidate").write_text(solution)
        agent = "--agent-command 'cp $HOME/candidate solution.py' --max-evaluations 1"
        return self.json(f"submit toy {agent} {flags}")["run_id"]

    def replicate(self, run):
        """Wait for the run, and return its candidate's last replicate."""
        self.run(f"hillclimb wait {run}")
        return self.json(f"show {run} c001")["replicates"][-1]

    def held_step(self):
        """Return the cgroup of a step of theirs that waits at the gate."""

        def waiting():
            pids = shell(f"pgrep -u {self.name} -x sleep || true").split()
            try:
                return pids and Path(f"/proc/{pids[0]}/cgroup").read_text().strip()[4:]
            except OSError:
                return None

        return Path("/sys/fs/cgroup", until(waiting))


def gated(score, gate):
    return f"until [ -e {gate} ]; do sleep 3; done; echo {score}"


ALICE, BOB, CAROL = map(User, ["alice", "bob", "carol"])
