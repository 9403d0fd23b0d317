"""Tune jobs."""

import json
from pathlib import Path

import pytest
from harness import CPUS, PYTHON_VERIFIER, own_daemon, shared_daemon

pytestmark = shared_daemon

SPACE = {"x": {"type": "float", "low": 0, "high": 10, "default": 1}}
DISTANCE = "from hillclimb import spaces\nprint(abs(spaces.params({'x': 0})['x'] - 7))\n"
TOUCH = 'echo "# $HILLCLIMB_CANDIDATE" >> solution.py'


@pytest.fixture
def folder(lab):
    folder = lab.problem(PYTHON_VERIFIER, DISTANCE, higher_is_better=False)
    (folder / "params.json").write_text(json.dumps(SPACE))
    return folder


def test_with_mutate_tuning_gets_most_of_the_budget_and_finds_the_low(lab, folder):
    (folder / "baseline.py").write_text(
        f"{DISTANCE}# EVOLVE-BLOCK-START\n_ = 1.0\n# EVOLVE-BLOCK-END\n"
    )
    status = lab.search(None, evaluations=25, settings={"concurrency.parallel_agents": 3})

    assert (len(lab.events("tune")), status["spent"]["evaluations"]) == (20, 25)
    best = status["best"]
    assert best["score"] == pytest.approx(abs(best["params"]["x"] - 7))
    assert best["score"] < 0.5
    kept = json.loads(Path(best["path"], "params.json").read_text())
    assert kept["x"]["value"] == best["params"]["x"]
    assert (
        lab.json("verify", "toy", "--solution", f"{best['path']}/solution.py")["score"]
        == best["score"]
    )
    assert "x=" in lab.command("show").stdout


def test_children_inherit_the_best_values_and_an_untouched_child_is_a_copy(lab, folder):
    agent = f'cp params.json given; [ "$HILLCLIMB_CANDIDATE" = c001 ] || {TOUCH}'
    status = lab.search(agent, evaluations=5, settings={"greedy.drafts": 0})
    tuned = lab.verdicts()["c000"]
    copy = lab.verdicts()["c001"]
    assert (copy["status"], "c000" in copy["reason"]) == ("abandoned", True)
    given = json.loads((lab.candidate_folder(status, "c002") / "given").read_text())
    assert abs(given["x"]["default"] - 7) == tuned["score"] == lab.verdicts()["c002"]["score"] < 6


@own_daemon
@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_a_tune_job_takes_no_slot_and_outlasts_a_crash(lab, folder):
    lab.configure(concurrency={"machine_max_agents": 1})
    lab.problem(name="other")
    hog, point = lab.checkpoint(), lab.checkpoint()
    lab.submit(hog.hold(), problem="other")
    hog.reached()
    flag = lab.shared / "held"
    once = f'case "$PWD" in */t2/*) [ -e {flag} ] || {{ touch {flag}; {point.hold()}; }};; esac'
    (folder / "verifier.sh").write_text(f"{once}\n{PYTHON_VERIFIER}")
    run = lab.submit(TOUCH, evaluations=2)
    point.reached()
    lab.kill_daemon()
    assert lab.finish(run)["spent"]["evaluations"] == 2
    assert [event["trial"] for event in lab.events("tune", run)] == [1, 2]
    assert [event["trial"] for event in lab.replicates(run)] == [0, 1, 2]


def test_an_invalid_declaration_is_scored_on_the_codes_defaults_and_explained(lab, folder):
    (folder / "params.json").write_text('{"x": 3}')
    status = lab.search(TOUCH, evaluations=1, settings={"greedy.drafts": 0})
    assert (status["best"]["score"], lab.events("tune")) == (7, [])
    assert "x needs a default" in (lab.candidate_folder(status, "c001") / "prompt.md").read_text()


def test_the_sound_parts_of_a_declaration_are_used_and_tuned(lab, folder):
    declared = {
        "x": SPACE["x"] | {"description": "what is tuned"},
        "fixed": {"type": "int", "low": 100, "high": 100, "default": 100},
        "outside": {"type": "int", "low": 0, "high": 9, "default": 1000},
        "$comment": "no parameter",
    }
    lab.problem(
        PYTHON_VERIFIER, "from hillclimb import spaces\nprint(sum(spaces.params().values()))"
    )
    (folder / "params.json").write_text(json.dumps(declared))
    assert f"warning: {folder}/params.json: x " in lab.command("verify", "toy").stderr
    status = lab.search(TOUCH, evaluations=4, settings={"tuning.burst": 4})
    scores = [each["score"] for each in lab.replicates()]
    assert scores[0] == 1100 + SPACE["x"]["default"]
    assert None not in scores
    assert len(set(scores)) > 1
    assert status["best"]["params"] == pytest.approx(
        {"x": max(scores) - 1100, "fixed": 100, "outside": 1000}
    )


def test_a_tuned_baseline_is_confirmed_against_the_baseline_as_given(lab, folder):
    noisy = "import os, random\nrandom.seed(os.environ['PWD'][-40:])\n"
    noisy += DISTANCE.replace("- 7))", "- 7) + random.gauss(0, 0.1))")
    lab.problem(PYTHON_VERIFIER, noisy, replicates=3, higher_is_better=False)
    status = lab.search(TOUCH, evaluations=6, settings={"tuning.burst": 6})
    assert status["spent"]["evaluations"] == 6
    confirmed = status["searches"][0]["confirmation"]
    assert (confirmed["winner"], confirmed["gain_is_real"]) == ("c000", True)
    assert [each["trial"] > 0 for each in confirmed["finalists"]] == [True, False]
    assert confirmed["gain"]["mean"] == pytest.approx(
        6 - abs(status["best"]["params"]["x"] - 7), abs=0.3
    )


def test_the_user_hears_of_an_invalid_declaration_of_their_own(lab, folder):
    (folder / "params.json").write_text(json.dumps(SPACE).replace("}}", "},}"))
    assert f"warning: {folder}/params.json: " in lab.command("verify", "toy").stderr
    (folder / "baseline.py").write_text(DISTANCE.replace("{'x': 0}", ""))
    assert "params.json: " in lab.refusal("FAILED_PRECONDITION", "verify", "toy").splitlines()[0]


@pytest.mark.parametrize("timing", ["inline", "after"])
@pytest.mark.parametrize("on_holdout", ["print(x)", "assert x == 1; print(x)"])
def test_the_holdout_rejects_tuning_that_does_worse_there_or_crashes(
    lab, folder, timing, on_holdout
):
    solution = f"""
        import os
        from hillclimb import spaces
        x = spaces.params()["x"]
        if os.environ["HILLCLIMB_SPLIT"] == "holdout":
            {on_holdout}
        else:
            print(-x)
    """
    lab.problem(PYTHON_VERIFIER, solution, higher_is_better=False, holdout=True)
    (folder / "params.json").write_text(json.dumps({"x": SPACE["x"] | {"low": 1}}))
    settings = {"tuning.burst": 4, "holdout": {"selection": "holdout", "timing": timing}}
    status = lab.search(TOUCH, evaluations=4, settings=settings)
    assert lab.verdicts()["c000"]["score"] < -1
    assert (status["best"]["params"], status["best"]["holdout"]) == ({"x": 1}, 1)
    assert json.loads(Path(status["best"]["path"], "params.json").read_text())["x"]["value"] == 1
    assert lab.json("show")["params"] == {"x": 1}
