"""Each bundled problem, searched through the `hillclimb` command."""

import csv
import shutil
from itertools import combinations, permutations
from pathlib import Path

import pytest
import yaml
from harness import shared_daemon

from hillclimbd.runner.problems.formats.problem_yaml import PROBLEM_FILE
from hillclimbd.runner.problems.locate import CATALOG

pytestmark = [shared_daemon, pytest.mark.timeout(600)]


# With this seed, each problem's first tuned trial takes fewer steps than its baseline. So it keeps
# within the problem's own time limit even when other tests share its core.
SEED = "--set", "seed=3"


def search(lab, problem, *more):
    """Spend one tune job and one attempt. Return the status and the baseline's verdict."""
    options = "--max-evaluations", 2, "--set", "tuning.burst=1", "--follow"
    done = lab.command("run", problem, *options, *SEED, *more)
    status = lab.client.status()
    assert status["state"] == "completed"
    assert status["best"]["path"] in done.stdout
    assert "--agent-command" in done.stderr
    baseline, [tuned] = lab.events("candidate")[0], lab.events("trial")
    assert tuned["status"] == baseline["status"] == "passing", (tuned, baseline)
    assert tuned["score"] != baseline["score"], "the baseline does not read its parameters"
    assert len(lab.events("attempt")) == 1
    return status, baseline


def improved(lab, status, baseline):
    """Go on, if need be, until the search has beaten its baseline, and return its status."""
    if status["best"]["score"] == baseline["score"]:
        margin = 1e-6 if status["higher_is_better"] else -1e-6
        more = {"budget.max_evaluations": 100, "budget.target": baseline["score"] + margin}
        lab.client.resume(settings=more)
        status = lab.finish("latest", patience_s=None, reason_code="target")
    return status


def best_files(status):
    return {path.name for path in Path(status["best"]["path"]).iterdir()}


def best_rows(status):
    with Path(status["best"]["path"], "submission.csv").open() as file:
        return [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def best_known(problem):
    stated = yaml.safe_load((CATALOG / problem / PROBLEM_FILE).read_text())
    return stated["chart_baselines"]["best known"]


def heilbronn_score(rows):
    """Independent of the bundled scorer: floats, and a hull found by trying every edge."""
    points = [complex(row["x"], row["y"]) for row in rows]

    def area(a, b, c):
        return ((b - a).conjugate() * (c - a)).imag / 2

    edges = [e for e in permutations(points, 2) if all(area(*e, p) >= 0 for p in points)]
    smallest = min(abs(area(*triangle)) for triangle in combinations(points, 3))
    return smallest / sum(area(0, *edge) for edge in edges)


def test_heilbronn(lab):
    status, baseline = search(lab, "heilbronn-convex-13")
    status = improved(lab, status, baseline)
    assert 0.01 < baseline["score"] < status["best"]["score"] < best_known("heilbronn-convex-13")
    assert status["best"]["score"] == pytest.approx(heilbronn_score(best_rows(status)), rel=1e-9)


def test_circle_packing(lab):
    status, baseline = search(lab, "circle-packing")
    status = improved(lab, status, baseline)
    assert 2.4 < baseline["score"] < status["best"]["score"] < best_known("circle-packing")
    assert status["best"]["score"] == pytest.approx(sum(row["r"] for row in best_rows(status)))
    assert lab.replicates(split="confirm") == []


def test_count_inversions(lab):
    stated = yaml.safe_load((CATALOG / "count-inversions" / PROBLEM_FILE).read_text())
    assert {"evaluation", "concurrency"}.isdisjoint(stated)
    brief = "--set", "budget.remeasure_floor_s=20", "--set", "budget.verdict_s=20"
    status, _ = search(lab, "count-inversions", *brief)
    assert status["best"]["noisy"]
    assert [each["cause"] for each in lab.replicates()[:2]] == [None, None]
    scored = [each for each in lab.events("replicate") if not each["error"]]
    assert len([each for each in scored if (each["candidate"], each["trial"]) == ("c000", 0)]) >= 2
    assert all(0 < each["score"] < each["wall_s"] for each in scored)
    assert lab.events("tests")[0]["error"] is None
    assert "timing.json" in best_files(status)


def test_noisy_regression(lab):
    status, baseline = search(lab, "noisy-regression")
    # From the noise in the targets, to the error of predicting their mean.
    assert 0.5 < baseline["score"] < 2
    assert 0.5 < status["best"]["holdout"] < 2
    assert {"validation", "confirm", "holdout"} == {e["split"] for e in lab.events("replicate")}


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_labs(lab):
    for tool in "cc", "as", "ld":
        Path(lab.environment["PATH"], tool).symlink_to(shutil.which(tool))
    status, baseline = search(lab, "labs-60")
    status = improved(lab, status, baseline)
    assert best_known("labs-60") < status["best"]["score"] < baseline["score"] < 600
    assert {"main.c", "search.c", "params.h", "submission.csv"} <= best_files(status)

    # An edit of the C code is compiled, too.
    agent = "sed -i 's/SEED = 0/SEED = 1/' search.c"
    lab.search(agent, 1, {"tuning.budget": 0}, problem="labs-60")
    assert lab.verdicts()["c001"]["score"] not in (None, baseline["score"])
