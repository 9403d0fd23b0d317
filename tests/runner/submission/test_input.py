"""Bad input is refused before anything is spent, and files count however they were saved."""

import os
import subprocess
import sys

import pytest
from harness import COUNTING_AGENT, naming, shared_daemon

pytestmark = shared_daemon


@pytest.fixture
def refusal(lab):
    def refusal(*arguments, problem="toy"):
        said = lab.command("submit", problem, *arguments, code=1)
        assert said.stdout == ""
        assert said.stderr.count("\n") == 1
        assert lab.client.runs() == []
        assert not list(lab.project.glob("runs/2*"))
        return said.stderr

    lab.problem(baseline="0")
    return refusal


def test_bad_settings_files(lab, refusal):
    path = lab.project / "hillclimb.yaml"
    for text, cause in {
        "budget: {max_evaluatons: 5}": "budget.max_evaluations",
        "max_cost_ud: 5": "budget.max_cost_usd",
        "sandbx: off": " sandbox",
        "parallel_agents: 2": "concurrency.parallel_agents",
        "concurrency: {parallel_agents: -2}": "parallel_agents: should be a number from 1",
        "concurrency: {solution_cpus: yes}": "not true or false",
        "budget: {total_s: .inf}": "budget.total_s",
        "paths: runs": "paths should be a block",
        "evaluation: {n_replicates: 3}": "evaluation.n_replicates belongs to the problem alone",
        "agent: [": "line 1",
        "budget:\n\ttotal_s: 5": "line 2: a tab",
        "seed: 1\nseed: 2": "line 2: the key seed appears twice",
        "- a list": "expected `key: value`",
    }.items():
        path.write_text(text)
        said = refusal()
        assert said.startswith(f"INVALID_ARGUMENT: {path}"), said
        assert cause in said


def test_bad_flags(lab, refusal):
    lab.environment["MY_API_KEY"] = "sk-very-secret"
    for arguments, cause in {
        ("--budget", "soon"): "write it like 90s",
        ("--budget", "0"): "greater than 0",
        ("--parallel-replicates", "two"): "concurrency.parallel_replicates",
        ("--set", "metric=other"): "metric belongs to the problem alone",
        ("--model", "m"): "A model needs an agent",
        ("--set", "on_finish=post sk-very-secret"): "single quotes",
        ("--agent", "gpt"): "'mutate'",
        ("--agent", "command"): "--agent-command",
        ("--agent-command", "ask --key sk-very-secret"): "single quotes",
        ("--agent-command", ""): "needs a command",
        ("--name", "a\udcffb"): "not UTF-8",
        ("--seed-from", "absent.py"): "absent.py is not a readable file",
        ("--set", "budget..x=1"): "is not a setting",
        ("--set", "paths.runtime_python=absent"): "cannot be run",
        ("--set", "paths.runs_dir=/dev/null/runs"): "Cannot make the run's folder",
    }.items():
        assert cause in refusal(*arguments)
    assert "KEY=VALUE" in lab.command("submit", "toy", "--set", "x", code=2).stderr


def test_bad_problems(lab, refusal):
    assert "heilbronn-convex-13" in refusal(problem="heilbron-convex-13")
    assert "names a provider" in refusal(problem="mlebench://titanic")
    assert refusal(problem=".").startswith("NOT_FOUND: ")
    for keys, cause in [
        ({"replicates": -2}, "evaluation.n_replicates should be greater than or equal to 1"),
        ({"time_limit": 5}, "time_limit_s"),
        ({"higher_is_better": None}, "higher_is_better is missing"),
        ({"requirements": "absent.txt"}, "requirements names absent.txt"),
        ({"output_artifacts": ["../x"]}, "plain file name"),
        ({"private": "baseline.py"}, "private needs score"),
        ({"score": "verifier.sh", "private": "absent"}, "which is not there"),
        ({"solution": ["../a.c"]}, "inside the solution's folder"),
        ({"baseline_files": {"a.csv": "absent"}}, "baseline_files names absent"),
        ({"kind": "script"}, "kind is not a key"),
        ({"solution_kind": "climber"}, "Only programs"),
        ({"lower_is_better": "yes"}, "contradicts"),
        ({"data_dir": "absent"}, "not a folder"),
        ({"concurrency": {"solution_cpu": 2}}, "concurrency.solution_cpus"),
    ]:
        folder = lab.problem(**keys)
        said = refusal()
        assert said.startswith(f"INVALID_ARGUMENT: {folder}/problem.yaml: ")
        assert cause in said
    lab.problem(baseline=None)
    assert "--seed-from" in refusal()
    lab.problem(baseline="def (")
    assert "not valid Python" in refusal()


def test_settings_combine_from_low_to_high(lab):
    def agents(*flags):
        started = lab.json("submit", "toy", "--agent-command", "true", *flags)
        return started["searches"][0]["parallel_agents"]

    lab.problem()
    with lab.user_config.open("a") as config:
        config.write("concurrency: {parallel_agents: 2}\n")
    assert agents() == 2
    (lab.project / "hillclimb.yaml").write_text("concurrency: {parallel_agents: 3}\nbudget:\n")
    assert agents() == 3
    (lab.project / "runs/config.yaml").write_text("concurrency: {parallel_agents: 4}")
    assert agents() == 4
    lab.problem(concurrency={"parallel_agents": 5})
    assert agents() == 5
    assert agents("--parallel-agents", 6) == 6


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_as_windows_saves_them(lab, encoding):
    folder = lab.project / "mes problèmes"
    folder.mkdir()
    for name, text in {
        "problem.yaml": "metric: qualité\nlower_is_better: no\nbaseline: b.py\n"
        'time_limit_s: 1e2\nevaluation:\n  n_replicates: "2"\n',
        "description.md": "Très bien.\n",
        "verifier.sh": "# no first line, no run bit: é\nproblem/inner.sh\n",
        "inner.sh": '#!/bin/sh\n"$HILLCLIMB_PYTHON" problem/check.py\n',
        "check.py": "import os\n# é\n"
        "open(os.environ['HILLCLIMB_RESULT'], 'w').write(open('solution.py').read())\n",
        "b.py": "0.5\n",
    }.items():
        (folder / name).write_text(text, encoding=encoding, newline="\r\n")
    status = lab.search(COUNTING_AGENT, evaluations=1, problem=folder)
    assert (status["metric"], status["best"]["score"]) == ("qualité", 1)
    assert len(lab.replicates()) == 4
    assert "Très bien." in (lab.candidate_folder(status, "c001") / "prompt.md").read_text()


def test_large_data_is_used_in_place_with_a_warning(lab):
    folder = lab.problem('wc -c < data/big > "$HILLCLIMB_RESULT"')
    (folder / "loop").symlink_to(".")
    (folder / "big").touch()
    os.truncate(folder / "big", 1 << 29)
    verified = lab.json("verify", "toy")
    assert verified["score"] == 1 << 29
    assert str(folder / "big") in verified["warnings"][0]


def test_a_key_that_does_nothing_draws_a_warning(lab):
    lab.problem(fingerprint="shape.py")
    started = lab.json("submit", "toy", "--agent", "dummy", "--agent-command", "true")
    assert started["agent"] == "mutate"
    assert naming(started["warnings"], "problem.yaml", "fingerprint")
    assert naming(started["warnings"], "agent_command")


def test_what_would_be_ignored_or_misread_is_refused_or_named(lab):
    folder = lab.problem()
    for words, cause in (
        (["submit", "toy", "--max-cost", "0"], "should be above 0, or null"),
        (["submit", "toy", "--set", "agent_auth=openrouter"], "cannot be billed through"),
        (["stop", "other", "--all"], "either a run, such as other, or --all"),
    ):
        assert cause in lab.command(*words, code=1).stderr
    daemon = [sys.executable, "-m", "hillclimbd", "--state-dir", "elsewhere", "uninstall", "--user"]
    refused = subprocess.run(daemon, env=lab.environment, capture_output=True, text=True)
    assert (refused.returncode, "--state-dir" in refused.stderr.splitlines()[-1]) == (2, True)

    direct = {"agent": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
    warnings = lab.client.dry_run("toy", direct | {"agent_auth": "subscription"})["warnings"]
    assert naming(warnings, "agent_auth", "openai")
    lab.problem(score=["sh", "{problem}/verifier.sh"])
    with (folder / "problem.yaml").open("a") as stated:
        stated.write("verifier: verifier.sh\n")
    assert naming(lab.client.dry_run("toy")["warnings"], "problem.yaml: verifier ")
