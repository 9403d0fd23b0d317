"""`--require`, `--objective`, `evolve.features` and the adaptive mix, through the real daemon."""

import itertools
import json
from pathlib import Path

import pytest
from harness import SHELL_VERIFIER, assert_names, naming, raising, shared_daemon
from scripted_model import Say

from hillclimb_client import FailedPrecondition, InvalidArgument
from hillclimbd.model.metrics import Limit

pytestmark = shared_daemon

# A solution is its score and its size.
SIZED = r"""read s kb < solution.py; echo "{\"score\": $s, \"kb\": $kb}" > "$HILLCLIMB_RESULT" """
DRAFTS = {"greedy.drafts": 99, "greedy.ensemble": False}

FOREST = """
import json, os, pickle
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

def measure(trees, depth):
    x, y = load_digits(return_X_y=True)
    model = RandomForestClassifier(trees, max_depth=depth, random_state=0).fit(x[:1200], y[:1200])
    return {"score": model.score(x[1200:], y[1200:]), "model_kb": len(pickle.dumps(model)) // 1000}

if __name__ == "__main__":
    shape = json.load(open("solution.py"))
    json.dump(measure(*shape), open(os.environ["HILLCLIMB_RESULT"], "w"))
"""


def search(lab, *solutions, **settings):
    return lab.search(
        lab.writing(*(f"{s}\n" for s in solutions)), len(solutions), DRAFTS | settings
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("model_kb<=400", "model_kb <= 400"),
        (" top 5 accuracy ≥ .9 ", "top 5 accuracy >= 0.9"),
        ("wall_s < 1.1X", "wall_s < 1.1x"),
        ("wall_s <= 1m30s", "wall_s <= 90"),
        ("peak_memory_bytes <= 2 GiB", "peak_memory_bytes <= 2147483648"),
        ("loss > -1e-3", "loss > -0.001"),
    ],
)
def test_a_limit_is_read_as_it_is_typed(typed, meant):
    assert str(Limit.parse(typed)) == meant
    assert Limit.parse(meant) == Limit.parse(typed)


@pytest.mark.parametrize(
    "flags",
    [
        ("--require", "model_kb"),
        ("--require", "kb = 400"),
        ("--require", "kb <= 1,000"),
        ("--require", "kb <= 400kB"),
        ("--require", "kb <= 0x"),
        ("--require", "kb <= nan"),
        ("--objective", "kb"),
        ("--objective", "points:max"),
    ],
)
def test_a_malformed_limit_or_objective_is_refused(lab, flags):
    lab.problem(SIZED, "0 1\n")
    lab.refusal("INVALID_ARGUMENT", "submit", "toy", *flags)
    assert lab.client.runs() == []


def test_a_candidate_beyond_a_limit_keeps_its_score_and_is_not_the_result(lab):
    lab.problem(SIZED, "0 100\n")
    status = search(lab, "5 300", "9 520", "6 400", require="kb <= 400")
    assert (status["best"]["candidate"], status["best"]["metrics"]) == ("c003", {"kb": 400})
    assert status["best"]["record"]["score"] == 6
    beyond = lab.json("show", "c002")
    assert (beyond["status"], beyond["score"], beyond["metrics"]) == ("passing", 9, {"kb": 520})
    assert [(each["value"], each["bound"]) for each in beyond["missed"]] == [(520, 400)]
    assert_names(lab.command("status").stdout, "beyond a limit", "kb <= 400")
    assert_names(lab.prompt(status, "c003"), "kb is 520", "120 over")
    solution = lab.candidate_folder(status, "c002") / "solution.py"
    verified = lab.client.verify("toy", solution, settings={"require": "kb <= 400"})
    assert naming(verified["warnings"], "520")


def test_the_problems_limits_hold_beside_those_of_the_flags(lab):
    lab.problem(SIZED, "0 100\n", require=["kb <= 400", "kb >= 50"], objectives=[{"kb": "min"}])
    flags = "--require", "kb <= 1.5x", "--require", "kb >= 10", "--max-evaluations", 3, "-f"
    status = lab.json(
        "run", "toy", "--agent-command", lab.writing("5 151\n", "4 20\n", "7 5\n"), *flags
    )
    assert status["require"] == ["kb <= 400", "kb >= 10", "kb <= 1.5x"]
    assert (status["best"]["candidate"], status["objectives"]) == ("c002", ["kb:min"])


def test_a_baseline_beyond_the_limit_is_beaten_by_any_candidate_within_it(lab):
    lab.problem(SIZED, "9 900\n")
    agent, settings = (
        lab.writing("8 600\n", "9 800\n", "5 300\n"),
        {"require": "kb <= 400", "greedy.drafts": 0},
    )
    status = lab.finish(
        run := lab.submit(agent, 2, settings), "failed", reason_code="beyond_limits"
    )
    assert (status["best"], status["verdict"]) == (None, None)
    assert not list(Path(status["folder"]).glob("searches/s1/best"))

    lab.client.resume(run, settings={"budget.max_evaluations": 3})
    status = lab.finish(run)
    assert (status["best"]["score"], status["verdict"]) == (5, "gain")
    assert lab.events("opened")[-1]["parent"] == "c001"


def test_a_name_that_the_baseline_does_not_report_costs_no_call(lab):
    lab.problem(SIZED, "0 100\n")
    for settings in {"require": "kbs <= 4"}, {"objectives": "kbs:min"}, {"evolve.features": "kbs"}:
        run = lab.submit(evaluations=1, settings=settings)
        assert_names(
            lab.finish(run, "failed", reason_code="unknown_metric")["reason"], "'kbs'", "kb?"
        )
        assert lab.events("attempt", run) == []
    with raising(FailedPrecondition, reason_code="unknown_metric"):
        lab.client.resume(run)


def test_what_we_measure_needs_no_help_and_cannot_be_reported(lab):
    lab.problem(SHELL_VERIFIER, 'echo 0 > "$HILLCLIMB_RESULT"')
    report = """echo '{"score": %d, "peak_memory_bytes": 1}' > "$HILLCLIMB_RESULT" """
    hog = """"$HILLCLIMB_PYTHON" -c 'b"x" * 300_000_000 + b"y"'; """
    status = search(lab, hog + report % 9, report % 5, require="peak_memory_bytes <= 150M")
    assert status["best"]["score"] == 5
    assert lab.json("show", "c001")["missed"][0]["value"] > 150 << 20


def test_a_noisy_limit_is_judged_on_fresh_runs(lab):
    """The first number is the size of its first run, and the second that of any other."""
    size = '[ -z "$HILLCLIMB_REPLICATE_SEED" ] || kb=$((later + HILLCLIMB_REPLICATE_SEED % 3))'
    verifier = SIZED.replace("kb < solution.py", f"kb later < solution.py; {size}")
    lab.problem(verifier, "0 100 100\n")
    status = search(lab, "9 390 450", "5 410 350", require="kb <= 400")
    assert status["best"]["candidate"] == "c002"
    assert status["best"]["metrics"]["kb"] == pytest.approx(351, abs=1)
    assert lab.json("show", "c001")["missed"][0]["value"] == pytest.approx(451, abs=1)


def test_a_relative_limit_goes_by_pairs_while_the_machine_drifts(lab):
    slower = "kb=$((kb * (10 + ${HILLCLIMB_REPLICATE_SEED:-0}) / 10))"
    lab.problem(SIZED.replace("; ", f"; {slower}; ", 1), "0 1000\n")
    status = search(lab, "5 1050", "9 1150", require="kb <= 1.1x")
    assert status["best"]["candidate"] == "c001"


def test_the_front_has_what_nothing_beats_and_any_member_can_be_fetched(lab):
    lab.problem(SIZED, "1 100\n")
    solutions = "5 300", "4 350", "9 900", "3 50", "9 800", "20 5000"
    status = search(lab, *solutions, objectives="kb:min", require="kb <= 1000")
    front = [(e["candidate"], e["score"], e["metrics"]) for e in lab.json("front")["candidates"]]
    assert front == [("c005", 9, {"kb": 800}), ("c001", 5, {"kb": 300}), ("c004", 3, {"kb": 50})]
    assert status["best"]["candidate"] == "c005"
    assert_names(lab.prompt(status, "c006"), "lower `kb`", "kb 50", "kb 300")
    copied = lab.json("summit", "--candidate", "c004", "--to", "small")
    assert (copied["score"], copied["verdict"]) == (3, None)
    assert (lab.project / "small/solution.py").read_text() == "3 50\n"

    lab.client.reject(status["run_id"], "c001")
    assert [e["candidate"] for e in lab.client.front()["candidates"]] == ["c005", "c002", "c004"]


@pytest.mark.parametrize(
    "settings",
    [
        {"objectives": "kb:min", "greedy.drafts": 0, "greedy.stall": 0, "greedy.ensemble": False},
        {"objectives": "kb:min", "strategy": "evolve", "evolve.islands": 1},
        {"evolve.features": "kb", "evolve.islands": 1, "evolve.population": 1},
    ],
)
def test_parents_come_from_the_whole_front_or_from_all_cells(lab, settings):
    lab.problem(SIZED, "5 500\n")
    poor = (f"{-n} 500\n" for n in range(25))
    lab.search(lab.writing("9 900\n", "1 100\n", *poor), 27, settings)
    assert {each["parent"] for each in lab.events("opened")[3:]} == {"c000", "c001", "c002"}


def test_each_tuned_trial_can_be_a_member(lab):
    value = """x=$(grep -o '"value": [0-9]*' params.json | cut -c10-); echo "$x $x" > pair"""
    folder = lab.problem(f"{value}; {SIZED.replace('solution.py', 'pair')}")
    (folder / "params.json").write_text('{"x": {"type": "int", "low": 1, "high": 3, "default": 1}}')
    lab.search("true", 2, {"objectives": "kb:min"})
    members = lab.client.front()["candidates"]
    assert [each["params"] for each in members] == [{"x": 3}, {"x": 2}, {"x": 1}]
    lab.command("summit", "--candidate", f"c000@{members[1]['trial']}")
    assert json.loads((lab.project / "summit/params.json").read_text())["x"]["value"] == 2


@pytest.mark.timeout(600)
def test_forests_under_a_size_limit_and_on_a_front_agree_with_brute_force(lab):
    shapes, scope = [(1, 2), *itertools.product((4, 12, 40), (5, None))], {"__name__": ""}
    exec(FOREST, scope)
    truth = {f"c{n:03d}": scope["measure"](*shape) for n, shape in enumerate(shapes)}
    folder = lab.problem('exec "$HILLCLIMB_PYTHON" problem/forest.py', json.dumps(shapes[0]))
    (folder / "forest.py").write_text(FOREST)
    agent = lab.writing(*map(json.dumps, shapes[1:]))
    runs = [
        lab.submit(agent, len(shapes) - 1, DRAFTS | goal)
        for goal in ({"require": "model_kb <= 400"}, {"objectives": "model_kb:min"})
    ]

    fitting = {name: each["score"] for name, each in truth.items() if each["model_kb"] <= 400}
    assert max(fitting.values()) < max(each["score"] for each in truth.values())
    assert lab.finish(runs[0], patience_s=300)["best"]["candidate"] == max(fitting, key=fitting.get)
    unbeaten = {
        name
        for name, a in truth.items()
        if not any(
            b != a and b["score"] >= a["score"] and b["model_kb"] <= a["model_kb"]
            for b in truth.values()
        )
    }
    assert 2 < len(unbeaten) < len(truth)
    assert {each["candidate"] for each in lab.finish(runs[1], patience_s=300)["front"]} == unbeaten


def test_an_adaptive_mix_turns_to_the_model_that_gains_more_for_a_dollar(lab, model):
    def reply(request):
        score = -request.number if request.body["model"] == "idle" else request.number
        return Say(f"```python\n{score}\n```", 100, 100)

    model.script = reply
    lab.problem()
    prices = {"idle": 1, "cheap": 1, "dear": 10}
    models = [{"model": name, "price": {"input": 0, "output": n}} for name, n in prices.items()]
    server = {"agent": "openai", "base_url": f"{model.url}/v1", "models": models, "concurrency": 1}
    status = lab.search(None, 40, server | DRAFTS | {"adaptive_mix": True})
    by_name = {each["model"]: each for each in status["models"]}
    assert by_name["cheap"]["gains"] == by_name["cheap"]["calls"] > 28
    assert by_name["idle"]["gains"] == 0
    assert by_name["dear"]["cost_usd"] == pytest.approx(by_name["dear"]["calls"] * 1e-3)
    assert_names(lab.command("status").stdout, "openai cheap", "openai idle")


def test_limits_are_fixed_for_a_run(lab):
    lab.problem(SIZED, "0 100\n")
    run = search(lab, "1 100", require="kb <= 400")["run_id"]
    for change in {"require": "kb <= 500"}, {"objectives": "kb:min"}, {"evolve.features": "kb"}:
        with raising(InvalidArgument, *change):
            lab.client.resume(run, settings=change)


def test_verify_names_a_limit_on_the_size_of_the_code(lab):
    lab.problem(require=["code_bytes < 1"])
    assert naming(lab.client.verify("toy")["warnings"], "code_bytes")
