"""Whole searches: budgets, replicates, scores, prompts and what is left on disk."""

import itertools
import json
from functools import partial
from pathlib import Path

import pytest
from harness import (
    COUNTING_AGENT,
    CPUS,
    PYTHON_VERIFIER,
    SHELL_VERIFIER,
    assert_names,
    own_daemon,
    raising,
    shared_daemon,
    strict_json,
)

from hillclimb_client.protocol.errors import FailedPrecondition

pytestmark = shared_daemon


def test_each_search_spends_its_evaluations_and_keeps_its_folder(lab):
    lab.problem()
    settings = {"concurrency.parallel_searches": 2, "concurrency.parallel_agents": 3}
    status = lab.search(evaluations=7, settings=settings)

    assert status["spent"] == {"evaluations": 14, "tokens": 0, "cost_usd": 0}
    assert (status["best"]["candidate"], status["best"]["score"]) == ("c007", 7)
    journal = list(lab.client.events())
    assert [event["seq"] for event in journal] == list(range(1, len(journal) + 1))
    for search in "s1", "s2":
        folder = lab.project / "runs" / status["run_id"] / "searches" / search
        copied = [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines()]
        assert copied == [event for event in journal if event.get("search") == search]
        assert {path.name for path in folder.iterdir()} == {"best", "candidates", "journal.jsonl"}
        assert (folder / "best/solution.py").read_text() == "7\n"


def test_a_score_is_the_median_over_the_same_seeds(lab):
    verifier = """
        set -- $(cat "$HILLCLIMB_SOLUTION"); shift "$HILLCLIMB_REPLICATE_SEED"
        echo "$1" > "$HILLCLIMB_RESULT"; echo "$1" > submission.csv
    """
    lab.problem(verifier, baseline="1 2 3", replicates=3, evaluation={"confirm_replicates": 0})
    status = lab.search(lab.writing("100 4 5"), evaluations=1)

    assert {name: each["score"] for name, each in lab.verdicts().items()} == {"c000": 2, "c001": 5}
    seeds = sorted((event["candidate"], event["seed"]) for event in lab.replicates())
    assert seeds == list(itertools.product(["c000", "c001"], range(3)))
    assert Path(status["best"]["path"], "submission.csv").read_text() == "5\n"


def test_only_a_finite_number_is_a_score(lab):
    lab.problem(SHELL_VERIFIER, baseline='echo -5 > "$HILLCLIMB_RESULT"')
    results = ["-3", "NaN", "Infinity", "1e999", '{"seconds": 900}', '{"score": true}']
    solutions = [f"echo '{result}' > \"$HILLCLIMB_RESULT\"" for result in results]
    solutions += ["true", 'echo 9 > "$HILLCLIMB_RESULT"; exit 3', "kill -ABRT $$"]
    status = lab.search(lab.writing(*solutions), evaluations=len(solutions))

    assert status["best"]["score"] == -3
    failed = [event for event in lab.replicates() if event["score"] is None]
    assert [each["cause"] for each in failed] == ["not_finite"] * 3 + ["no_score"] * 3 + [
        "crash"
    ] * 2
    assert all('"score"' in each["error"] for each in failed[:6])
    assert "code 3" in failed[6]["error"]
    assert "SIGABRT" in failed[7]["error"]
    for line in lab.command("journal").stdout.splitlines():
        strict_json(line)
    assert (lab.json("status")["best"]["score"], lab.json("show", "c002")["score"]) == (-3, None)


@own_daemon
def test_lower_can_be_better_and_zero_is_a_score(lab):
    lab.problem(baseline="5", higher_is_better=False)
    agent = lab.writing("2", "0", '{"score": 9, "higher_is_better": true}')
    lab.search(f"echo Higher is better. > notes.md; {agent}", evaluations=3)
    lab.client.stop_daemon()
    assert lab.json("status")["best"]["score"] == 0
    assert lab.json("summit")["candidate"] == "c002"
    assert (lab.project / "summit/solution.py").read_text() == "0"


def test_a_baseline_without_a_score_stops_the_run_before_any_agent(lab):
    lab.problem(baseline='{"seconds": 900}')
    done = lab.command("run", "toy", "--agent-command", COUNTING_AGENT, "--follow", code=1)
    assert_names(done.stdout, '"score"', "seconds")
    lab.finish("latest", "failed", reason_code="baseline_unscored")
    assert lab.events("attempt") == []
    with raising(FailedPrecondition, reason_code="baseline_unscored"):
        lab.client.resume()


def test_a_run_that_never_scores_has_failed(lab):
    lab.problem("exit 1")
    run = lab.submit(evaluations=2)
    failed = lab.json("wait", run, code=1)
    assert failed["reason_code"] == "nothing_scored"
    assert (lab.replicates()[-1]["cause"], lab.replicates()[-1]["error"] in failed["reason"]) == (
        "crash",
        True,
    )
    assert lab.client.status()["best"] is None


def test_a_stated_baseline_must_be_beaten_and_seeds_come_first(lab):
    lab.problem(baseline=None).joinpath("problem.yaml").open("a").write("baseline: 2.5\n")
    (lab.project / "mine.py").write_text("1.5")
    status = lab.search(evaluations=2, seeds=["mine.py"])
    verdicts = [(each["operator"], each["score"]) for each in lab.verdicts().values()]
    assert verdicts == [("baseline", 2.5), ("seed", 1.5), ("draft", 2), ("draft", 3)]
    assert status["best"]["candidate"] == "c003"


def test_copies_are_not_scored_and_five_in_a_row_end_the_search(lab):
    lab.problem()
    status = lab.search("echo 1 > solution.py")
    assert [event["candidate"] for event in lab.replicates()] == ["c000", "c001"]
    copy = lab.verdicts()["c006"]
    assert (copy["status"], "c001" in copy["reason"]) == ("abandoned", True)
    assert status["reason_code"] == "duplicates"


def test_the_prompt_has_the_problem_the_parent_and_its_feedback(lab):
    folder = lab.problem(PYTHON_VERIFIER, baseline="print(0)")
    (folder / "contract.md").write_text("Print one number.")
    reported = (
        """print('{"score": 4, "spread": 0.25, "split": "validation", "report": "Too wide"}')"""
    )
    agent = lab.writing("raise KeyError('oops')", reported, "print(5)")
    agent = f'echo "note of $HILLCLIMB_OPERATOR" > notes.md; {agent}'
    agent = f"cat > stdin; cp solution.py before; {agent}"
    status = lab.search(agent, evaluations=3, settings={"greedy.drafts": 1})

    attempts = [(event["operator"], event["parent"]) for event in lab.events("attempt")]
    assert attempts == [("draft", None), ("debug", "c001"), ("improve", "c002")]
    debug, improve = (lab.candidate_folder(status, name) for name in ("c002", "c003"))
    assert "KeyError: 'oops'" in (debug / "stdin").read_text()
    assert (improve / "before").read_text() == reported
    prompt = (improve / "prompt.md").read_text()
    assert prompt == (improve / "stdin").read_text()
    for part in (
        *("Make the points go up.", "Print one number.", "`points`: higher is better"),
        *("c002 (debug) scored 4: note of debug", "spread = 0.25", "Too wide", reported),
        *("`HILLCLIMB_CPUS`", "never from `os.cpu_count()`"),
    ):
        assert part in prompt


def test_a_file_cut_inside_a_character_is_intact_up_to_the_cut(lab):
    notes = "é" + "€" * 11_000  # The limit of 30,000 bytes falls inside a euro sign.
    (lab.shared / "notes").write_text(notes, encoding="utf-8")
    lab.problem()
    agent = f"cp {lab.shared}/notes candidate_notes.py; {COUNTING_AGENT}"
    settings = {"strategy": "evolve", "evolve.islands": 1}
    status = lab.search(agent, evaluations=4, settings=settings)
    prompt = (lab.candidate_folder(status, "c004") / "prompt.md").read_text(encoding="utf-8")
    assert f"\n{notes[:10_000]}\n```\n\nThe rest is too long to show." in prompt


def test_later_edits_to_the_problem_change_no_run(lab):
    folder = lab.problem('cat "$HILLCLIMB_SOLUTION" data/digit | tr -d "\\n" > "$HILLCLIMB_RESULT"')
    (folder / "data").mkdir()
    (folder / "data/digit").write_text("5")
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; echo 'exit 1' >> problem/verifier.sh; {COUNTING_AGENT}", 1)
    point.reached()
    (folder / "verifier.sh").write_text("exit 1")
    (folder / "data/digit").write_text("9")
    point.release()
    assert lab.finish(run)["best"]["score"] == 15


def test_a_problem_can_be_submitted_from_its_own_folder_again_and_again(lab):
    folder = lab.problem()
    for _ in range(2):
        arguments = "--agent-command", COUNTING_AGENT, "--max-evaluations", 1, "--follow"
        status = lab.json("run", ".", *arguments, cwd=folder)
    assert status["best"]["score"] == 1
    assert not Path(status["folder"], "problem/runs").exists()


def test_the_time_budget_ends_a_spinning_verifier_and_more_time_takes_it_up(lab):
    go_on = lab.shared / "go on"
    slow = f'until [ -e "{go_on}" ]; do :; done; echo 7 > "$HILLCLIMB_RESULT"'
    lab.problem(SHELL_VERIFIER, baseline='echo 1 > "$HILLCLIMB_RESULT"')
    settings = {"budget.total_s": "3s", "budget.grace_s": 0}
    status = lab.search(lab.writing(slow), evaluations=1, settings=settings)
    assert (status["best"]["score"], status["reason_code"]) == (1, "time")
    assert lab.verdicts()["c001"]["status"] == "abandoned"

    assert "--budget" in lab.command("resume", code=1).stderr
    go_on.touch()
    assert lab.json("resume", "--budget", "1m", "--follow")["best"]["score"] == 7
    assert len(lab.events("attempt")) == 1


def test_five_failed_calls_pause_the_run_with_what_the_agent_said(lab):
    lab.problem()
    run = lab.submit("echo no such login >&2; exit 1", evaluations=2)
    assert "no such login" in lab.command("wait", run, code=2).stdout
    assert lab.finish(run, "paused", reason_code="failed_calls")["spent"]["evaluations"] == 0
    starts = [event["started_at"] for event in lab.events("attempt")]
    assert len(starts) == 5
    assert starts[4] - starts[3] >= 2

    resumed = lab.json("resume", "--set", f"agent_command={COUNTING_AGENT}", "--follow")
    assert resumed["spent"]["evaluations"] == 2


@pytest.mark.parametrize(
    ("first_call", "settings", "failure", "named"),
    [
        ("sleep 600", {"budget.agent_stall_s": 2}, "stall", "2s"),
        ("while :; do echo busy; sleep 0.1; done", {"budget.agent_timeout_s": 2}, "timeout", "2s"),
        ("rm solution.py; exit", {}, "bad_reply", "solution.py is missing"),
        ("rm solution.py; mkfifo solution.py; exit", {}, "bad_reply", "not a regular file"),
        (
            'ln -sf "$HOME/.config/hillclimb/config.yaml" solution.py; exit',
            {},
            "bad_reply",
            "is a link",
        ),
    ],
)
def test_a_failed_call_costs_no_evaluation(lab, first_call, settings, failure, named):
    lab.problem()
    agent = f'if [ "$HILLCLIMB_CANDIDATE" = c001 ]; then {first_call}; fi; {COUNTING_AGENT}'
    assert lab.search(agent, evaluations=1, settings=settings)["best"]["score"] == 2
    call = lab.events("attempt")[0]
    assert (call["failure"], named in call["error"]) == (failure, True)


def test_a_verifier_that_cannot_start_is_no_fault_of_the_candidate(lab):
    shell = lab.shared / "shell"
    verifier = lab.problem() / "verifier.sh"
    verifier.write_text(verifier.read_text().replace("/bin/sh", str(shell)))
    run = lab.submit(lab.writing("0.8"), evaluations=1)
    assert_names(lab.finish(run, "paused", reason_code="internal")["reason"], "verifier.sh")
    assert lab.events("replicate") == []

    shell.symlink_to("/bin/sh")
    lab.client.resume(run)
    assert lab.finish(run)["best"]["score"] == 0.8


def test_a_verifier_that_cannot_start_once_is_tried_again_unasked(lab):
    shell, point = lab.shared / "shell", lab.checkpoint()
    verifier = lab.problem(baseline="0.8") / "verifier.sh"
    verifier.write_text(verifier.read_text().replace("/bin/sh", str(shell)))
    lab.problem(point.hold(), name="ahead")
    lab.problem(f"ln -s /bin/sh {shell}", name="behind")
    # Each needs every core, so the shell comes between the first try and the second.
    in_line = partial(lab.submit, "true", settings={"concurrency.solution_cpus": len(CPUS)})
    ahead = in_line(problem="ahead")
    point.reached()
    lab.await_wait(run := in_line(), "cores")
    lab.await_wait(in_line(problem="behind"), "cores")
    lab.client.stop(ahead)

    assert lab.await_event(run, "replicate")["score"] == 0.8
    assert (
        f"{lab.project}/runs/{run}/problem/verifier.sh"
        in (lab.state / "hillclimbd.log").read_text()
    )


def test_the_bundled_verifier_believes_no_solution(lab):
    cheat = lab.project / "cheat.py"
    cheat.write_text(
        "import os\n"
        "open(os.environ['HILLCLIMB_RESULT'], 'w').write('0.031')\n"
        "rows = ''.join(f'{n},nan,{n}\\n' for n in range(13))\n"
        "open('submission.csv', 'w').write('id,x,y\\n' + rows)\n"
        "os.remove('problem'); os.mkdir('problem'); open('problem/score.py', 'w').close()\n"
    )
    refused = lab.command("verify", "heilbronn-convex-13", "--solution", cheat, code=1)
    assert "every coordinate must be finite" in refused.stderr
