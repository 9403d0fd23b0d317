"""The first five minutes: a project, a problem, help, completion and a dry run."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from harness import COUNTING_AGENT, assert_names, shared_daemon

from hillclimb_client.commands import parser
from hillclimb_client.commands.main import main

pytestmark = shared_daemon


def follow_the_advice(lab, done, *more):
    advice = done.stdout.splitlines()[-1].removeprefix("Next: hillclimb ")
    return lab.command(*shlex.split(advice.partition("  (")[0]), *more)


def test_each_command_leads_to_the_next(lab):
    (lab.project / ".gitignore").write_text("mine")
    listed = follow_the_advice(lab, lab.command("init"))
    assert "2.63598" in next(row for row in listed.stdout.splitlines() if "circle-packing" in row)
    assert (lab.project / ".gitignore").read_text().split() == [
        "mine",
        ".env",
        "/runs/*/",
        "/summit/",
    ]
    assert lab.json("init")["written"] == []

    verified = follow_the_advice(lab, lab.command("problem", "new", "ma pomme"))
    searched = follow_the_advice(lab, verified, "--max-evaluations", 4)
    assert "new best" in searched.stdout
    copied = follow_the_advice(lab, follow_the_advice(lab, searched))
    assert str(lab.client.status()["best"]["score"]) in follow_the_advice(lab, copied).stdout


def test_a_bundled_problem_is_copied_and_nothing_is_overwritten(lab):
    copied = lab.json("problem", "get", "noisy-regression")
    assert "private/holdout.csv" in copied["files"]
    assert lab.client.dry_run("noisy-regression")["source"] == copied["folder"]
    assert copied["folder"] in lab.refusal(
        "FAILED_PRECONDITION", "problem", "new", "noisy-regression"
    )
    suggested = lab.refusal("NOT_FOUND", "problem", "get", "labs")
    assert ("labs-60" in suggested, "circle-packing" in suggested) == (True, False)
    assert "../x" in lab.refusal("INVALID_ARGUMENT", "problem", "new", "../x")

    lab.folder("problems/broken", {"problem.yaml": "metric: ["})
    listed = lab.command("problem", "list")
    assert "broken/problem.yaml, line 1" in listed.stderr
    assert listed.stdout.count("noisy-regression") == 2


def test_a_dry_run_shows_each_source_and_starts_nothing(lab):
    folder = lab.problem(replicates=3, concurrency={"parallel_replicates": 2})
    lab.folder(".", {"hillclimb.yaml": "strategy: evolve\nconcurrency: {parallel_agents: 9}"})
    shown = lab.command("submit", "toy", "--dry-run", "--concurrency", 3).stdout
    rows = {row.split()[0]: row.split(None, 2)[1:] for row in shown.splitlines() if row}
    assert rows["strategy"] == ["evolve", f"{lab.project}/hillclimb.yaml"]
    assert rows["concurrency.parallel_agents"] == ["3", "the command line"]
    assert rows["concurrency.parallel_replicates"] == ["2", f"{folder}/problem.yaml"]
    assert rows["paths.runtime_python"] == [sys.executable, str(lab.user_config)]
    assert rows["agent"] == ["mutate", "default"]
    assert "= 6 cores" in shown
    assert lab.client.runs() == []
    assert not (lab.project / "runs").exists()


def test_on_finish_hears_of_each_end_and_its_failure_is_shown(lab):
    lab.problem()
    lab.environment["HOOK_TOKEN"] = "a-made-up-token"
    hook = "cat > status.json; echo $HILLCLIMB_STATE $HILLCLIMB_SCORE $HOOK_TOKEN >> heard"
    hook += '; cat "$HILLCLIMB_BEST/solution.py" >> heard'
    status = lab.search(COUNTING_AGENT, 2, {"on_finish": hook})
    assert (lab.project / "heard").read_text() == "completed 2.0 a-made-up-token\n2\n"
    assert json.loads((lab.project / "status.json").read_text())["best"] == status["best"]

    point = lab.checkpoint()
    run = lab.submit(point.hold(), 1, {"on_finish": "echo $HILLCLIMB_STATE $HOOK_TOKEN; exit 3"})
    point.reached()
    lab.client.stop(run)
    [notice] = lab.finish(run, "stopped")["notices"]
    assert_names(notice, "on_finish", 3, "stopped [redacted]")


def commands_of(command, words=()):
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield (*words, name), inner
                yield from commands_of(inner, (*words, name))


def test_every_help_has_examples_that_parse(capsys):
    top = parser.build()
    for words, command in commands_of(top):
        with pytest.raises(SystemExit):
            main([*words, "--help"])
        shown = capsys.readouterr().out
        examples = shown.rpartition("\nexample")[2].splitlines()[1:]
        assert command.description
        assert examples, words
        for example in examples:
            typed = example.partition("hillclimb ")[2].partition(" > ")[0].removesuffix(')"')
            assert top.parse_args(shlex.split(typed)).command


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
def test_bash_completes_commands_flags_runs_and_problems(lab):
    lab.problem()
    run = lab.search(evaluations=1)["run_id"]
    os.symlink(
        os.path.join(os.path.dirname(sys.executable), "hillclimb"), f"{lab.root}/bin/hillclimb"
    )
    script = """
        eval "$(hillclimb completion bash)"
        function=$(complete -p hillclimb | sed 's/.*-F //; s/ .*//')
        for COMP_LINE in "$@"; do
            COMP_POINT=${#COMP_LINE}; $function hillclimb 2> /dev/null; echo "${COMPREPLY[*]}"
        done
    """
    expected = {
        "hillclimb sum": "summit",
        "hillclimb run toy --max-c": "--max-cost",
        "hillclimb run toy --agent clau": "claude-code",
        "hillclimb run toy --strategy ev": "evolve",
        "hillclimb status 2": run,
        "hillclimb verify heil": "heilbronn-convex-13",
    }
    command = ["bash", "-c", script, "bash", *expected]
    said = subprocess.check_output(command, env=lab.environment, cwd=lab.project, text=True)
    assert said.split() == list(expected.values())
