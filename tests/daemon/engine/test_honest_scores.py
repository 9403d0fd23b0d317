"""Noise, two-step problems, unit tests and the holdout."""

from pathlib import Path

import pytest
from harness import COUNTING_AGENT, ECHO_VERIFIER, assert_names, shared_daemon

from hillclimbd.runner.sandbox import landlock

pytestmark = shared_daemon

needs_landlock = pytest.mark.skipif(not landlock.abi(), reason="the kernel has no Landlock")

# A solution's first line is its true value. The noise follows from its text and the seed.
NOISY = """
exec "$HILLCLIMB_PYTHON" -S -c '
import os, random
text = open("solution.py").read()
print(random.Random(text + os.environ["HILLCLIMB_REPLICATE_SEED"]).gauss(float(text.split()[0]), 1))
' > "$HILLCLIMB_RESULT"
"""
SECRET = "marker-of-hidden-data"
SCORER = """
import os, sys
split = "holdout" if "--holdout" in sys.argv else "validation"
assert split == os.environ["HILLCLIMB_SPLIT"]
assert open("problem/labels/truth").read() and not os.path.exists(os.environ["HILLCLIMB_RESULT"])
validation, holdout = open("submission.csv").read().split()
open(os.environ["HILLCLIMB_RESULT"], "w").write(holdout if split == "holdout" else validation)
"""


def test_the_band_and_the_noise_that_verify_reports(lab):
    lab.problem(NOISY, evaluation={"min_improvement": 2.5})
    verified = lab.json("verify", "toy", "--repeat", 30)
    assert 0.6 < verified["standard_deviation"] < 1.4
    assert 0.3 < verified["noise"] < 1.1
    lab.problem(evaluation={"min_improvement": 2.5})
    assert lab.search(evaluations=5)["best"]["score"] == 3


def test_racing_drops_the_replicates_of_a_hopeless_trial(lab):
    lab.problem(NOISY, replicates=7, evaluation={"racing": True, "confirm_replicates": 0})
    agent = lab.writing("-50", "10", "20", "-51")
    lab.search(agent, evaluations=4, settings={"concurrency.parallel_replicates": 1})
    counts = [event["candidate"] for event in lab.replicates()]
    assert [counts.count(f"c00{n}") for n in range(5)] == [7, 4, 7, 7, 1]
    assert [bool(each["reason"]) for each in lab.verdicts().values()] == [
        n < 7 for n in (7, 4, 7, 7, 1)
    ]
    assert lab.verdicts()["c004"]["status"] == "passing"


def writes(validation, holdout, before=""):
    return f"{before}\nopen('submission.csv', 'w').write('{validation} {holdout}')\n"


@pytest.fixture
def two_step(lab):
    keys = {
        "score": "score.py",
        "private": "labels",
        "holdout": True,
        "holdout_inputs": "data/later",
    }
    folder = lab.problem("exit 1", writes(0, 0), **keys)
    for name in "labels/truth", "data/later", "data/now":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("public" if name == "data/now" else SECRET)
    (folder / "score.py").write_text(SCORER)
    return folder


@pytest.mark.parametrize(
    ("settings", "best", "holdouts"),
    [
        ({}, "c002", 4),
        ({"holdout.timing": "after"}, "c002", 4),
        ({"holdout.selection": "holdout"}, "c003", 4),
        ({"holdout.top_k": 1}, "c001", 2),
        ({"holdout": "off"}, "c001", 0),
    ],
)
def test_the_holdout_chooses_and_no_prompt_hears_of_it(lab, two_step, settings, best, holdouts):
    agent = lab.writing(writes(9, 0.1), writes(8, "5e1"), writes(-1, "6e1"))
    status = lab.search(agent, evaluations=3, settings=settings)
    assert status["best"]["candidate"] == best
    assert len(lab.replicates(split="holdout")) == holdouts
    assert (
        Path(status["best"]["path"], "solution.py").read_text() == (lab.shared / best).read_text()
    )

    lab.command(
        "resume",
        "--set",
        "budget.max_evaluations=4",
        "--set",
        f"agent_command={lab.writing(*[writes(2, 2)] * 4)}",
        "--follow",
    )
    prompt = (lab.candidate_folder(status, "c004") / "prompt.md").read_text()
    assert "c001 (draft) scored 9" in prompt
    assert not any(hidden in prompt for hidden in (" 50", " 60"))


def test_lower_is_better_on_the_holdout_and_for_the_target(lab, two_step):
    problem = two_step / "problem.yaml"
    problem.write_text(
        problem.read_text().replace("higher_is_better: true", "higher_is_better: false")
    )
    (two_step / "baseline.py").write_text(writes(7, 7))
    agent = lab.writing(writes(5, 5), writes(9, 9), writes(2, 2))
    status = lab.search(agent, settings={"budget.target": 2})
    assert (status["best"]["score"], status["best"]["holdout"]) == (2, 2)
    assert status["reason_code"] == "target"
    assert lab.json("verify", "toy", "--holdout")["holdout"] == 7


@needs_landlock
def test_hidden_files_reach_no_agent_solution_or_prompt(lab, two_step):
    places = f"problem/labels/truth data/later {two_step}/labels/truth {two_step}/data/later"
    places += " problem/../sealed/private-holdout/problem/labels/truth"
    peek = f"import os; os.system('cat data/now {places}')"
    link = "import os; os.symlink('problem/labels/truth', 'submission.csv')"
    forged = "import os; open(os.environ['HILLCLIMB_RESULT'], 'w').write('99')"
    agent = lab.writing(writes(1, 1, peek), link, writes(0.5, 1, forged), writes(2, 2))
    agent = f"cat {places}; {agent}"
    status = lab.search(
        f"{agent}; hillclimb try; true", evaluations=4, settings={"greedy.drafts": 0}
    )

    assert [each["score"] for each in lab.verdicts().values()] == [0, 1, None, 0.5, 2]
    seen = {(e["candidate"], e["split"]): e["output"] for e in lab.events("replicate")}
    assert "public" in seen["c001", "validation"]
    assert seen.pop(("c001", "holdout")).count(SECRET) == 2
    assert not any(SECRET in output for output in seen.values())
    searches = Path(status["folder"], "searches")
    for path in *searches.rglob("prompt.md"), *searches.rglob("agent.log"):
        assert SECRET not in path.read_text()


def test_submit_says_when_hidden_files_cannot_be_kept_hidden(lab, two_step):
    arguments = "toy", "--agent-command", "true", "--set", "sandbox=off"
    assert f"reading {two_step}/labels" in lab.command("submit", *arguments).stderr


def test_the_time_limit_is_on_the_solution_and_a_holdout_failure_says_no_more(lab, two_step):
    with (two_step / "problem.yaml").open("a") as problem:
        problem.write("time_limit_s: 2\n")
    fails = (
        "import os; assert os.environ['HILLCLIMB_SPLIT'] != 'holdout', open('data/later').read()"
    )
    agent = lab.writing("while True: pass", writes(3, 3, fails), writes(1, 1))
    status = lab.search(agent, evaluations=3)
    timed_out = lab.replicates()[1]
    assert (timed_out["cause"], timed_out["error"]) == ("timeout", lab.verdicts()["c001"]["reason"])
    assert_names(timed_out["error"], "solution", "2s")
    assert lab.verdicts()["c002"]["status"] == "buggy"
    prompt = (lab.candidate_folder(status, "c003") / "prompt.md").read_text()
    assert ("it failed on the holdout" in prompt, SECRET in prompt) == (True, False)


def test_frozen_unit_tests(lab):
    tests = {"root": "tests", "command": ["{python}", "{tests}/check.py", "{solution}"]}
    folder = lab.problem(ECHO_VERIFIER, unit_tests=tests)
    (folder / "tests").mkdir()
    check = folder / "tests/check.py"
    check.write_text("import sys; assert float(open(sys.argv[1]).read()) != 2, 'two is wrong'")
    point = lab.checkpoint()
    run = lab.submit(
        f'[ "$HILLCLIMB_CANDIDATE" != c001 ] || {{ {point.hold()}; }}; {COUNTING_AGENT}', 3
    )
    point.reached()
    check.write_text("raise SystemExit('edited')")
    point.release()

    status = lab.finish(run)
    assert [each["status"] for each in lab.verdicts().values()] == ["passing"] * 2 + [
        "failing",
        "passing",
    ]
    assert "two is wrong" in (lab.candidate_folder(status, "c003") / "prompt.md").read_text()
    assert "edited" in lab.refusal("FAILED_PRECONDITION", "verify", "toy")


@pytest.mark.parametrize("keys", [{"replicates": 2}, {"holdout": True}])
def test_a_stated_baseline_stands_until_it_is_beaten(lab, keys):
    folder = lab.problem(NOISY if "replicates" in keys else ECHO_VERIFIER, baseline=None, **keys)
    with (folder / "problem.yaml").open("a") as problem:
        problem.write("baseline: 50\n")
    best = lab.search(evaluations=2)["best"]
    assert (best["candidate"], best["score"], Path(best["path"]).exists()) == ("c000", 50, False)


def test_confirmation_keeps_to_the_smallest_gain_that_counts(lab):
    lab.problem(NOISY, replicates=2, evaluation={"min_improvement": 50})
    assert lab.search(lab.writing("10"), evaluations=1)["best"]["candidate"] == "c000"
