"""Problems, projects and suites in the formats of hillclimb 0.8.2."""

import shutil
from pathlib import Path

import pytest
from harness import COUNTING_AGENT, PYTHON_VERIFIER, naming, raising, shared_daemon

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument

pytestmark = shared_daemon

SUMMING_VERIFIER = """
set -e
"$HILLCLIMB_PYTHON" "$HILLCLIMB_SOLUTION"
cat extra.bin
"$HILLCLIMB_PYTHON" -c 'import csv
print(sum(float(row["x"]) for row in csv.DictReader(open("submission.csv"))))' > "$HILLCLIMB_RESULT"
"""
INTERFACE = """
from hillclimb import spaces
columns = {"id": spaces.Int(), "x": spaces.Float(0, 100)}
output = spaces.Table("submission.csv", columns, n_rows=2)
"""


def with_files(lab, **keys):
    files = {"submission.csv": "sample.csv", "extra.bin": "description.md"}
    folder = lab.problem(SUMMING_VERIFIER, **{"baseline": None} | keys, baseline_files=files)
    (folder / "sample.csv").write_text("id,x\r\n0,1.5\r\n1,2.50\r\n")
    return folder


def test_baseline_files_are_scored_and_built_on(lab):
    folder = with_files(lab, chart_baselines={"record": "9"})
    with (folder / "problem.yaml").open("a") as file:
        file.write("baseline: 0.5\n")
    status = lab.search(None, 6)
    assert lab.verdicts()["c000"]["score"] == 4 < status["best"]["score"]
    rows = Path(status["best"]["path"], "submission.csv").read_text().split()
    assert [row.partition(",")[0] for row in rows] == ["id", "0", "1"]
    assert lab.client.setup()["problem"]["chart_baselines"] == {"stated baseline": 0.5, "record": 9}

    with_files(lab, baseline="pass")
    assert lab.client.verify("toy")["score"] == 4
    with pytest.raises(FailedPrecondition, match="No such file"):
        lab.client.verify("toy", "problems/toy/baseline.py")


def test_a_problem_may_use_what_lies_beside_it(lab):
    lab.folder("problems/common", {"score": "3", "task.md": "Shared words."})
    verifier = 'cat problem/../common/score > "$HILLCLIMB_RESULT"'
    lab.problem(verifier, description="../common/task.md", author="me")
    started = lab.client.submit("toy", {"agent_command": COUNTING_AGENT, "max_programs": 2})
    status = lab.finish(started["run_id"])
    assert status["best"]["score"] == 3
    assert "Shared words." in lab.prompt(status, "c001")
    assert naming(started["warnings"][:1], "problem.yaml", "author ")
    lab.client.remove("latest", best=True)
    assert not Path(status["folder"]).exists()
    assert (lab.project / "problems/common/score").exists()


def test_the_interface_is_described_to_agents_and_checked_by_verify(lab):
    folder = with_files(lab)
    (folder / "interface.py").write_text(INTERFACE)
    status = lab.search("echo >> solution.py", 1)
    described = lab.prompt(status, "c001").partition("# Interface")[2].partition("# Scoring")[0]
    assert "submission.csv" in described
    assert "100" in described
    assert lab.client.verify("toy")["score"] == 4

    (folder / "sample.csv").write_text("id,x\n0,1.5\n1,250\n")
    said = lab.refusal("FAILED_PRECONDITION", "verify", "toy")
    assert "interface.py" in said
    assert "250" in said

    (folder / "interface.py").write_text("\noutput = nonsense")
    failed = lab.finish(lab.submit(), "failed")
    assert "line 2: NameError" in failed["reason"]
    assert lab.events("attempt") == []


def test_plot_py_draws_the_best_solution_inside_the_sandbox(lab):
    folder = lab.problem()
    lab.search(evaluations=2)
    assert lab.client.plot() is None

    (folder / "plot.py").write_text(f"""
import os
def plot(folder, ax):
    assert (folder / "solution.py").read_text() == "2\\n"
    assert "MY_API_KEY" not in os.environ
    ax.plot([0, 1])
    try:
        open("{lab.project}/escaped", "w")
    except PermissionError:
        pass
""")
    lab.environment["MY_API_KEY"] = "sk-very-secret"
    lab.search(evaluations=2)
    assert lab.client.plot().startswith(b"\x89PNG")
    assert not (lab.project / "escaped").exists()


def test_a_project_is_found_and_its_old_spellings_are_read(lab):
    lab.problem(
        PYTHON_VERIFIER, "import os; print(int(os.environ['BONUS']) + 0)", landscape="hills.py"
    )
    project = lab.folder(
        "hillclimb",
        {
            "hillclimb.yaml": "store: {backend: sqlite}\nconcurrency: {machine_max_operators: 2}",
            "runs/config.yaml": """
                backend: toy
                model: sonnet
                climber: climbers/openevolve/policy.py
                budget: {total_s: 600, deadline: hard, stop_margin_s: 30, max_tokens: 0}
                concurrency:
                  parallel_operators: 3
                  solution_cpus:
                evaluation: {replicate_mode: serial}
            """,
            "climbers/openevolve/policy.py": "# mine",
            ".env": "BONUS=7",
        },
    )
    shutil.move(lab.project / "problems", project)

    planned = lab.client.dry_run("toy")
    settings, config = planned["settings"], project / "runs/config.yaml"
    assert (settings["agent"], settings["strategy"]) == ("mutate", "evolve")
    assert settings["budget"]["grace_s"] == 0
    assert settings["concurrency"]["parallel_agents"] == 3
    assert settings["concurrency"]["parallel_replicates"] == 1
    assert planned["sources"]["concurrency.parallel_agents"] == str(config)
    for name in "store", "machine_max_agents", "stop_margin_s", "policy.py", "landscape", "model":
        assert sum(f"{name} " in each or f"{name}," in each for each in planned["warnings"]) == 1

    elsewhere = {"cwd": lab.user_home, "environment": {"HILLCLIMB_DIR": str(project)}}
    assert lab.json("verify", "toy", **elsewhere)["score"] == 7
    started = lab.json(
        "run", "toy", "--detach", "--no-holdout", environment={"HILLCLIMB_SANDBOX": "off"}
    )
    assert Path(started["folder"]).parent == project / "runs"
    assert any("sandbox is off" in each for each in started["warnings"])


def test_a_suite_starts_whole_or_not_at_all(lab):
    lab.problem()
    shutil.copytree(lab.project / "problems/toy", lab.project / "suites/local")
    suite = """
        suite_id: nightly
        problems:
          - toy
          - target: local
            name: second
            budget: 5m
            parallel_agents: 2
            n_replicates: 3
            seed_from: seed.py
            set: [{}]
    """
    command = "run", "suites/all.yaml", "--agent-command", COUNTING_AGENT, "--max-evaluations", 1
    lab.folder("suites", {"all.yaml": suite.format("sed=1"), "seed.py": "50"})
    assert "entry 2" in lab.command(*command, code=1).stderr
    assert lab.client.runs() == []

    lab.folder("suites", {"all.yaml": suite.format("strategy=evolve")})
    reply = lab.json(*command, "--follow")
    first, second = reply["runs"]
    assert (first["name"], first["best"]["score"]) == ("nightly-toy", 1)
    assert (second["name"], second["best"]["score"], second["budget_s"]) == ("second", 50, 300)
    assert lab.client.setup("second")["settings"]["strategy"] == "evolve"
    assert naming(reply["warnings"], "all.yaml", "n_replicates")

    lab.folder(".", {"one.yml": "target: toy\nbugdet: 1m"})
    with raising(InvalidArgument, "one.yml", "bugdet", "budget"):
        lab.client.suite("one.yml")
