"""The bundled scorers, on cases whose scores are known by other means."""

import csv
import json
import math
import os
import runpy
import shutil
import subprocess
import sys
from itertools import combinations

import pytest
from harness import PATIENCE_S

from hillclimbd.runner.problems.formats.problem_yaml import PROBLEM_FILE, load
from hillclimbd.runner.problems.locate import CATALOG

PROBLEMS = sorted(path.parent.name for path in CATALOG.glob(f"*/{PROBLEM_FILE}"))
NOT_FINITE = math.nan, math.inf, -math.inf


class Refused(Exception):
    pass


def run(folder, script, *arguments):
    variables = {"HILLCLIMB_RESULT": "result", "HILLCLIMB_SOLUTION": str(folder / "solution.py")}
    done = subprocess.run(
        [sys.executable, "-B", CATALOG / script, *arguments],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    if done.returncode:
        raise Refused(done.stderr)


def score(folder, problem, submission=None, *arguments):
    if submission is not None:
        (folder / "submission.csv").write_text(submission)
    try:
        run(folder, f"{problem}/score.py", *arguments)
    except Refused as refusal:
        if "Traceback" in str(refusal):
            pytest.fail(str(refusal))
        raise
    return json.loads((folder / "result").read_text())["score"]


def as_csv(header, rows, first_id=0):
    lines = (",".join(map(str, (number, *row))) for number, row in enumerate(rows, first_id))
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize("problem", PROBLEMS)
def test_each_problem_has_a_summary_a_contract_and_a_scorer_of_its_own(problem):
    loaded = load(CATALOG / problem / PROBLEM_FILE, {})
    summary, gap, *_ = loaded.brief.description.splitlines()
    assert (len(summary) < 70, summary[-1], gap) == (True, ".", "")
    assert loaded.brief.contract
    assert loaded.problem.score


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_self_reported_score_is_no_submission(tmp_path, problem):
    (tmp_path / "result").write_text('{"score": 1}')
    with pytest.raises(Refused):
        score(tmp_path, problem, "score\n1\n")


class TestHeilbronn:
    REGULAR = tuple(
        (math.cos(2 * math.pi * n / 13), math.sin(2 * math.pi * n / 13)) for n in range(13)
    )

    def score(self, folder, points):
        return score(folder, "heilbronn-convex-13", as_csv("id,x,y", points))

    @pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
    def test_the_regular_polygon_at_any_scale_and_shear(self, tmp_path, scale):
        points = [(scale * (x + 2 * y), scale * y) for x, y in self.REGULAR]
        # Three neighbouring corners, over 13 sectors.
        expected = 4 * math.sin(math.pi / 13) ** 2 / 13
        assert self.score(tmp_path, points) == pytest.approx(expected, rel=1e-12)

    @pytest.mark.parametrize(
        "points", [[(n, 2 * n) for n in range(13)], REGULAR[:1] + REGULAR[:12]]
    )
    def test_points_on_a_line_score_zero(self, tmp_path, points):
        assert self.score(tmp_path, points) == 0

    @pytest.mark.parametrize(
        "last", [[], [(0, 0), (0, 1)], [(0, 0, 0)], *([(bad, 0)] for bad in NOT_FINITE)], ids=str
    )
    def test_bad_points_are_refused(self, tmp_path, last):
        with pytest.raises(Refused):
            self.score(tmp_path, [*self.REGULAR[:12], *last])

    @pytest.mark.parametrize("text", ["", as_csv("id,x,y", REGULAR).replace("\n12,", "\n11,")])
    def test_each_id_is_needed(self, tmp_path, text):
        with pytest.raises(Refused):
            score(tmp_path, "heilbronn-convex-13", text)


class TestCirclePacking:
    # Five rows of five, and one in the gap between four of them.
    GRID = tuple((0.1 + 0.2 * (n % 5), 0.1 + 0.2 * (n // 5), 0.1) for n in range(25))
    PACKING = (*GRID, (0.2, 0.2, 0.1 * (math.sqrt(2) - 1)))
    SUM = 2.4 + 0.1 * math.sqrt(2)

    def score(self, folder, circles):
        return score(folder, "circle-packing", as_csv("id,x,y,r", circles))

    def test_touching_circles_are_accepted(self, tmp_path):
        assert self.score(tmp_path, self.PACKING) == pytest.approx(self.SUM, abs=1e-13)

    @pytest.mark.parametrize("swollen", [range(26), [0], [25]], ids=str)
    def test_the_tolerance_only_loses(self, tmp_path, swollen):
        circles = [(x, y, r + 4e-10 * (n in swollen)) for n, (x, y, r) in enumerate(self.PACKING)]
        assert self.SUM - 1e-7 < self.score(tmp_path, circles) < self.SUM - 1e-9

    def test_crossing_a_side_within_the_tolerance_gains_nothing(self, tmp_path):
        assert self.score(tmp_path, [(0.5, 0.5, 0.5 + 9e-10), *[(0, 0, 0)] * 25]) == 0.5

    @pytest.mark.parametrize(
        ("last", "reason"),
        [
            ([(0.2, 0.2, PACKING[-1][2] + 2e-9)], "0 and 25 overlap by 2e-09"),
            ([GRID[3]], "3 and 25 overlap"),
            ([(0.2, 0.001, 0.002)], "25 leaves the square"),
            ([(5, 5, 1)], "25 leaves the square"),
            ([(0.5, 0.5, 1e308)], "25 leaves the square"),
            ([(0.2, 0.2, -0.01)], "negative radius"),
            *(([(0.2, 0.2, bad)], "finite") for bad in NOT_FINITE),
            ([(math.nan, 0.2, 0.01)], "finite"),
            ([(0.2, 0.2)], "four numbers"),
            ([], "26 rows"),
            ([(0.2, 0.2, 0.01), (0.4, 0.4, 0.01)], "26 rows"),
        ],
    )
    def test_bad_circles_are_refused(self, tmp_path, last, reason):
        with pytest.raises(Refused, match=reason):
            self.score(tmp_path, [*self.GRID, *last])


class TestCountInversions:
    SOLUTION = """
import bisect, sys
seen, count = [], 0
for value in map(int, sys.stdin):
    count += len(seen) - bisect.bisect(seen, value)
    bisect.insort(seen, value)
print(count)
"""

    def time(self, folder, solution):
        (folder / "solution.py").write_text(solution)
        run(folder, "count-inversions/stopwatch.py")
        return json.loads((folder / "timing.json").read_text())

    def test_the_scorer_counts_as_the_definition_does(self, monkeypatch):
        monkeypatch.syspath_prepend(CATALOG / "count-inversions")
        count = runpy.run_path(str(CATALOG / "count-inversions/score.py"))["count_inversions"]
        values = [n * n % 37 for n in range(200)]
        assert count([3, 1, 2, 2, 0]) == 7
        assert count(values) == sum(a > b for a, b in combinations(values, 2))

    def test_a_right_answer_scores_its_time_and_cannot_be_used_again(self, tmp_path):
        first = self.time(tmp_path, self.SOLUTION)
        assert score(tmp_path, "count-inversions") == first["seconds"]
        (tmp_path / "timing.json").unlink()
        assert self.time(tmp_path, f"print({first['answer']})")["seed"] != first["seed"]
        with pytest.raises(Refused, match="but the count is"):
            score(tmp_path, "count-inversions")

    @pytest.mark.parametrize("seconds", [*NOT_FINITE, 0, -1])
    def test_an_impossible_time_is_refused(self, tmp_path, seconds):
        timing = {"seconds": seconds, "seed": 0, "answer": "0"}
        (tmp_path / "timing.json").write_text(json.dumps(timing))
        with pytest.raises(Refused, match="positive and finite"):
            score(tmp_path, "count-inversions")

    def test_a_solution_cannot_write_its_own_time(self, tmp_path):
        with pytest.raises(Refused, match="the stopwatch's to write"):
            self.time(tmp_path, "open('timing.json', 'w').write('{\"seconds\": 1e-9}')")

    def test_the_clock_runs_until_the_last_process_has_ended(self, tmp_path):
        # The child goes on once its parent is gone, which closes the pipe.
        leaves_the_work_to_a_child = (
            "import os\nwait, hold = os.pipe()\nif os.fork(): os._exit(0)\n"
            f"os.setsid(); os.close(hold); os.read(wait, 1)\n{self.SOLUTION}"
        )
        timing = self.time(tmp_path, leaves_the_work_to_a_child)
        assert score(tmp_path, "count-inversions") == timing["seconds"]

    def test_the_unit_tests_catch_what_the_timed_input_hardly_has(self, tmp_path):
        (tmp_path / "solution.py").write_text(self.SOLUTION)
        run(tmp_path, "count-inversions/tests/test_counts.py")
        (tmp_path / "solution.py").write_text(self.SOLUTION.replace("map(int", "map(float"))
        with pytest.raises(Refused, match="FAIL: test_negative_and_very_large_values"):
            run(tmp_path, "count-inversions/tests/test_counts.py")


class TestNoisyRegression:
    FOLDER = CATALOG / "noisy-regression"

    def off_by(self, split, errors):
        with (self.FOLDER / f"private/{split}.csv").open() as file:
            rows = list(csv.DictReader(file))
        guesses = [[float(row["y"]) + error] for row, error in zip(rows, errors, strict=False)]
        return as_csv("id,y", guesses, int(rows[0]["id"]))

    @pytest.mark.parametrize(("split", "flags"), [("validation", []), ("holdout", ["--holdout"])])
    def test_the_root_mean_squared_error(self, tmp_path, split, flags):
        submission = self.off_by(split, [1, -7] * 100)
        assert score(tmp_path, "noisy-regression", submission, *flags) == pytest.approx(5)

    @pytest.mark.parametrize("bad", [*NOT_FINITE, 1e308])
    def test_an_error_that_is_not_finite_is_refused(self, tmp_path, bad):
        with pytest.raises(Refused, match="finite"):
            score(tmp_path, "noisy-regression", self.off_by("validation", [bad] * 4 + [0] * 196))

    @pytest.mark.parametrize(("split", "rows"), [("validation", 199), ("holdout", 200)])
    def test_the_rows_must_be_those_of_the_split(self, tmp_path, split, rows):
        with pytest.raises(Refused, match="one row for each id"):
            score(tmp_path, "noisy-regression", self.off_by(split, [0] * rows))

    def test_the_generator_gives_the_bundled_data(self, tmp_path):
        shutil.copytree(self.FOLDER, tmp_path / "copy", ignore=shutil.ignore_patterns("*.csv"))
        run(tmp_path, tmp_path / "copy/private/generate.py")
        made, bundled = (
            {path.relative_to(folder): path.read_text() for path in folder.rglob("*.csv")}
            for folder in (tmp_path / "copy", self.FOLDER)
        )
        assert (len(made), made) == (5, bundled)


class TestLabs:
    # The best known sequence, as the lengths of its runs of equal signs.
    RECORD_RUNS = "761112141111131124211322211222"

    def score(self, folder, signs):
        return score(folder, "labs-60", as_csv("id,sign", zip(signs)))

    def test_equal_signs_have_every_square_as_a_term(self, tmp_path):
        assert self.score(tmp_path, [1] * 60) == sum(lag**2 for lag in range(60))

    def test_the_record(self, tmp_path):
        signs = [(-1) ** n for n, length in enumerate(self.RECORD_RUNS) for _ in range(int(length))]
        assert self.score(tmp_path, signs) == 218

    @pytest.mark.parametrize("last", [[], [1, 1], [0], [0.5], *zip(NOT_FINITE)], ids=str)
    def test_bad_signs_are_refused(self, tmp_path, last):
        with pytest.raises(Refused, match=r"60 rows|1 or -1"):
            self.score(tmp_path, [*[1] * 59, *last])

    def test_a_missing_compiler_is_named(self, tmp_path):
        command = [shutil.which("sh"), CATALOG / "labs-60/build-and-run.sh"]
        done = subprocess.run(
            command, cwd=tmp_path, env={"PATH": os.devnull}, capture_output=True, check=False
        )
        assert done.returncode == 127
        assert b"needs a C compiler" in done.stderr
