"""Reinstalling hillclimbd under a running daemon blames no candidate."""

import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from harness import COUNTING_AGENT, PYTHON_VERIFIER, REPOSITORY, holds, until

SOLUTION = "from hillclimb import spaces\nprint({})\n"


class Installed:
    """A venv with a copy of our packages, from which the lab's daemon runs."""

    def __init__(self, lab):
        self.folder = lab.root / "tool"
        self.python = self.folder / "bin/python"
        self.install()
        start = [self.python, "-Pm", "hillclimb_client", "daemon", "start"]
        subprocess.run(start, env=lab.environment, check=True, capture_output=True)

    def install(self):
        venv.create(self.folder, symlinks=True)
        [self.packages] = self.folder.glob("lib/*/site-packages")
        (self.packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        for package in "hillclimb_client", "hillclimbd":
            shutil.copytree(REPOSITORY / package, self.packages / package)

    def remove(self):
        shutil.rmtree(self.folder)


@pytest.fixture
def installed(lab):
    return Installed(lab)


def scores(lab):
    return [(each["status"], each["score"]) for each in lab.verdicts().values()]


def test_steps_keep_our_modules_and_command_while_nothing_is_installed(lab, installed):
    lab.configure(limits={"runner_timeout_s": 10})
    lab.client.reload_daemon()
    point = lab.checkpoint()
    lab.problem(PYTHON_VERIFIER, baseline=SOLUTION.format(0))
    write = lab.writing(SOLUTION.format(1))
    run = lab.submit(f"{write}; {point.hold()}; hillclimb try --json > notes.md", evaluations=1)
    point.reached()
    installed.remove()
    point.release()

    status = lab.finish(run)
    assert scores(lab) == [("passing", 0), ("passing", 1)]
    assert '"score": 1' in (lab.candidate_folder(status, "c001") / "notes.md").read_text()


@pytest.mark.parametrize("back_in_time", [False, True])
def test_a_verifier_that_lost_our_interpreter_runs_again(lab, installed, back_in_time):
    point, flag = lab.checkpoint(), lab.shared / "held"
    once = f"[ -e {flag} ] || {{ touch {flag}; {point.hold()}; first=1; }}"
    score = '"$HILLCLIMB_ENGINE_PYTHON" -c "import hillclimbd" && cp solution.py $HILLCLIMB_RESULT'
    lab.problem(f'{once}; {score}; code=$?; [ -z "$first" ] || {{ {point.hold()}; }}; exit $code')
    run = lab.submit(COUNTING_AGENT, evaluations=1)
    point.reached()
    installed.remove()
    point.release()
    point.reached()
    if back_in_time:
        installed.install()
    point.release()
    if not back_in_time:
        until(lambda: holds(lab.state / "hillclimbd.log", "retrying"))
        installed.install()

    lab.finish(run)
    assert scores(lab) == [("passing", 0), ("passing", 1)]


def test_the_mutate_agent_is_not_blamed_for_a_release_that_lacks_its_program(lab, installed):
    point = lab.checkpoint()
    lab.problem(f"{point.hold()}; {PYTHON_VERIFIER}", baseline="print(10)")
    run = lab.submit(None, 1, {"agent": "mutate"})
    point.reached()
    Path(installed.packages, "hillclimbd/runner/agents/mutate_program.py").unlink()
    point.release()

    lab.finish(run, "paused", reason_code="reinstalled")
    assert scores(lab) == [("passing", 10)]
