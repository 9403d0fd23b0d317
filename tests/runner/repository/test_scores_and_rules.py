"""Reading a benchmark's output, and deciding what may be edited."""

import json
import subprocess
import sys

import pytest
from harness import assert_names, shared_daemon
from repositories import Repo

from hillclimbd.model.repository import Optimize, Repository
from hillclimbd.runner.problems.result import NoScore
from hillclimbd.runner.repository import commands
from hillclimbd.runner.repository.edit_rules import EditRules
from hillclimbd.runner.repository.scores import Expected, Printed, read_score, without_timings


def expecting(scored_by, cases=(), unit=None):
    return Expected(scored_by=scored_by, cases=list(cases), unit=unit, output=None, wall_s=1)


@pytest.mark.parametrize(
    ("printed", "score"),
    [
        ("METRIC time=1.5", 1.5),
        ("time: 9\r\ntime: 2e-3\r\ntime: nan\r\n", 0.002),
        ('{"steps": 3, "time": -0.5}', -0.5),
        ("step 3, time = 1,234.5, loss=1", 1234.5),
        ("time: 2\nsetup time: 9\ntotal_time: 7", 2),
        ("\x1b[1mtime:\x1b[0m .5", 0.5),
        ("time: 950ms", 950),
        ("time: 1.2 s", 1200),
        ("time: 1.2 seconds", 1200),
        ("time: 980 usec", 0.98),
        ("time=1m2.5s", 62_500),
    ],
)
def test_the_last_finite_value_of_a_metric_counts(printed, score):
    for where in (
        Printed(printed, "", ""),
        Printed("", printed, ""),
        Printed("time: 0", "", printed),
    ):
        unit = "ms" if printed.endswith(("s", "sec")) and "\n" not in printed else None
        reading = read_score(where, "time", expecting("metric", unit=unit))
        assert reading.score == pytest.approx(score)


@pytest.mark.parametrize(
    ("less", "more"), [("900 KB", "1.1 MB"), ("999", "1.2k"), ("950ms", "1 s"), ("2 min=1", "3")]
)
def test_a_change_of_unit_keeps_the_order(less, more):
    first = read_score(Printed(f"x: {less}", "", ""), "x", None)
    for expected in None, expecting("metric", unit=first.unit):
        a, b = (read_score(Printed(f"x: {each}", "", ""), "x", expected) for each in (less, more))
        assert a.score < b.score < 2 * a.score


def test_a_harness_that_runs_for_a_fixed_time_is_never_timed_by_our_clock():
    command = [sys.executable, "-m", "timeit", "-n", "3", "import time; time.sleep(0.001)"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    reading = read_score(Printed(printed, "", ""), None, None)
    assert (reading.scored_by, reading.score >= 0.001) == ("timeit", True)
    with pytest.raises(NoScore):
        read_score(Printed("sort x 1,234 ops/sec ±0.50% (90 runs sampled)", "", ""), None, None)


GO = (
    "pkg: a\nBenchmarkX-8 \t 10\t 2000 ns/op\t 5 B/op\n"
    "BenchmarkX-8 9 4000 ns/op\nBenchmarkY/n-4-8 1 12e3 ns/op\n"
)


def test_a_harness_gives_the_geometric_mean_of_its_cases():
    reading = read_score(Printed(GO, "", ""), None, None)
    assert reading.cases == pytest.approx({"BenchmarkX": 3e-6, "BenchmarkY/n-4": 12e-6})
    assert reading.score == pytest.approx(6e-6)
    assert read_score(Printed(GO, "", ""), "BenchmarkX", None).score == pytest.approx(3e-6)


def test_a_candidate_cannot_print_its_own_time_or_drop_a_case():
    assert read_score(Printed(GO, "", "1e-9"), None, expecting("clock")).score is None
    with pytest.raises(NoScore, match="BenchmarkZ"):
        read_score(
            Printed(GO, "", ""),
            None,
            expecting("go test", ["BenchmarkX", "BenchmarkY/n-4", "BenchmarkZ"]),
        )


@pytest.mark.parametrize(
    "document",
    [
        {"results": [{"command": "a", "median": 1, "exit_codes": [0, 1]}]},
        {"results": [{"command": "a", "median": 0}]},
        {"benchmarks": [{"name": "a", "error_occurred": True, "real_time": 1, "time_unit": "s"}]},
        {"benchmarks": []},
        {"benchmarks": 3, "results": [None]},
    ],
)
def test_a_harness_that_failed_gives_no_score(document):
    with pytest.raises(NoScore):
        read_score(Printed("", "", json.dumps(document)), None, None)


def test_only_timings_are_free_to_change():
    def same(a, b):
        return without_timings(a, "rate") == without_timings(b, "rate")

    assert same(
        "sum 5 in  0.1s, 12 ms\nrate=3 elapsed: 0.25", "sum 5 in 10.2s, 9 us\nrate=40 elapsed: 1.5"
    )
    for label in "Elapsed time (s): ", "time_s: ", "duration=", '{"seconds": ':
        assert same(f"{label}0.31", f"{label}0.12")
    assert not same("times: 0.5", "times: 0.6")
    assert not same("sum 5 rate=3", "sum 6 rate=3")
    assert not same("5 steps", "6 steps")


@shared_daemon
def test_the_summary_names_a_case_that_got_worse(lab):
    bench = '. ./lib.sh; echo "BenchmarkA 1 $A ns/op"; echo "Benchmark|B 1 $B ns/op"'
    repo = Repo(
        lab, {"lib.sh": "A=100 B=100\n", "bench.sh": bench}, commands={"bench": "sh bench.sh"}
    )
    assert repo.optimize("echo A=20 B=125 > lib.sh")["ratio"]["mean"] == pytest.approx(0.5)
    rows = [line for line in repo.result("summary.md").splitlines() if "Benchmark" in line]
    assert_names(rows[0], "Benchmark\\|B", "25% slower")
    assert_names(rows[1], "BenchmarkA", "5.0× faster")
    assert rows[2] == "**Got worse:** `Benchmark|B`."


@pytest.mark.parametrize(
    ("edit", "allowed", "refused"),
    [
        (
            [],
            "src/a.py CMakeLists.txt latest.py",
            "run.py src/a_test.go a/tests/x pyproject.toml .github/x sitecustomize.py",
        ),
        (["*.py"], "src/a.py", "src/a.c run.py conftest.py src/test_a.py sub/a.py hidden.py"),
        (["*"], "pyproject.toml", ".env .git/config ../a run.py"),
        (["src/", "!src/keep.c"], "src/a.c src/main.py", "src/keep.c src/a_test.go"),
        (["run.py", "tests/**", "hidden.py", "sub"], "run.py tests/a.py", "hidden.py sub/a.py"),
    ],
)
def test_what_may_be_edited(edit, allowed, refused):
    protected = {
        "run.py": "bench",
        "src/main.py": "bench",
        "sub/": "submodule",
        "hidden.py": "holdout_bench",
    }
    known = dict.fromkeys(("top", "subfolder", "git", "head", "object_format"), "")
    rules = EditRules(Repository(**known, edit=edit, protected=protected))
    assert [
        path for path in f"{allowed} {refused}".split() if not rules.refusal(path)
    ] == allowed.split()


def test_the_files_that_a_command_names(tmp_path):
    names = {"a b.txt", "sub/run.py", "in.dat", "t.py", "Makefile", "x.js"}
    for name in *names, "other.py":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    command = f"make && (cd sub; ./run.py '../a b.txt' --in={tmp_path}/in.dat)"
    command += " | pytest t.py::a; sh -c 'node $PWD/x.js'"
    assert commands.named_paths(command, str(tmp_path)) == {*names, "sub"}
    (tmp_path / "package.json").write_text('{"scripts": {"speed": "node x.js", "b": "t.py"}}')
    assert commands.named_paths("npm run speed", str(tmp_path)) == {"x.js"}


@pytest.mark.parametrize(
    ("bench", "build"),
    [
        ("go test -bench 'A|B' ./x", "go test -exec=/bin/true -bench 'A|B' ./x"),
        ("cargo bench --bench a -- --noplot", "cargo bench --no-run --bench a"),
        ("cargo run --release -- 5", "cargo build --release"),
        ("cargo run --release --bin=a in.txt", "cargo build --release --bin=a"),
        ("cargo test --doc -F 'a b'", "cargo test --no-run -F 'a b'"),
        ("GOGC=off go run .", "GOGC=off go run -exec=/bin/true ."),
        ("go test -bench . | tee log", None),
    ],
)
def test_go_and_cargo_imply_a_build(bench, build):
    assert commands.implied_build(Optimize(bench=bench)) == build
