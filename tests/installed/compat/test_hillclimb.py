"""Projects that hillclimb 0.8.2 itself made, and its scores beside ours."""

import re
import subprocess

import pytest
import uv
import yaml
from harness import REPOSITORY, require_loopback_only

TOOLS = REPOSITORY / ".tools"
PROBLEMS = sorted(
    path.name
    for path in TOOLS.glob("hillclimb/lib/*/site-packages/hillclimb/_catalog/problems/*/")
    if (path / "problem.yaml").exists()
)


@pytest.fixture
def theirs(lab):
    require_loopback_only()
    lab.user_config.write_text(
        yaml.safe_dump({"paths": {"runtime_python": f"{TOOLS}/runtime/bin/python"}})
    )
    environment = lab.environment | {"HILLCLIMB_QUOTA": "off", "HILLCLIMB_SANDBOX": "off"}
    environment |= {"UV_CACHE_DIR": f"{TOOLS}/uv-cache", "UV_OFFLINE": "1"}
    (lab.root / "bin/uv").symlink_to(uv.find_uv_bin())
    (lab.root / "bin/python3.12").symlink_to((TOOLS / "runtime/bin/python").resolve())

    def theirs(*arguments):
        done = subprocess.run(
            [TOOLS / "hillclimb/bin/hillclimb", *arguments],
            cwd=lab.project,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    theirs("init")
    return theirs


def test_the_whole_catalog_is_compared():
    assert len(PROBLEMS) == 23


@pytest.mark.parametrize("problem", PROBLEMS)
def test_verify_gives_the_same_score(lab, theirs, problem):
    theirs("problem", "get", problem)
    [(metric, printed)] = re.findall(r"run 0: (\S+) = (\S+)", theirs("verify", problem))
    ours = lab.client.verify(problem)
    # It prints six digits.
    assert (ours["metric"], f"{ours['score']:.6g}") == (metric, printed)
    assert lab.client.dry_run(problem)["source"] == str(lab.project / "problems" / problem)


@pytest.mark.parametrize(("climber", "strategy"), [("greedy", "greedy"), ("openevolve", "evolve")])
def test_mutate_searches_in_their_project(lab, theirs, climber, strategy):
    theirs("problem", "get", "circle-packing")
    theirs("climber", "get", climber)
    status = lab.json("run", "circle-packing", "--max-evaluations", 12, "--no-detach")
    assert status["source"] == str(lab.project / "problems/circle-packing")
    assert (status["agent"], status["spent"]["evaluations"]) == ("mutate", 12)
    assert status["best"]["score"] >= lab.verdicts()["c000"]["score"] == 0.5
    assert lab.client.setup()["settings"]["strategy"] == strategy
    assert not any("climber" in each for each in status["warnings"])
