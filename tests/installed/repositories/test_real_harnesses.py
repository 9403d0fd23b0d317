"""Each harness itself, on two cases that sleep: `slow` for 40 ms and `quick` for 10 ms."""

import pytest
from repositories import Repo
from toolchains import VENV, add_toolchains, shell

pytestmark = pytest.mark.timeout(900)

NAP = {"nap.py": "import time\ndef nap(ms): time.sleep(ms / 1000)\nSLOW = 40\n"}
PYTEST = NAP | {
    "test_speed.py": """
        import nap
        def test_slow(benchmark): benchmark(nap.nap, nap.SLOW)
        def test_quick(benchmark): benchmark(nap.nap, 10)
    """
}
PYPERF = NAP | {
    "bench.py": """
        import nap, pyperf
        runner = pyperf.Runner(processes=1, values=3, loops=1)
        runner.bench_func("slow", nap.nap, nap.SLOW)
        runner.bench_func("quick", nap.nap, 10)
    """
}
HYPERFINE = {
    "nap.sh": "SLOW=40\n",
    "slow": ". ./nap.sh; exec sleep 0.0$SLOW",
    "quick": "exec sleep 0.01",
}
GOOGLE = {
    "nap.h": "#include <unistd.h>\nconst int SLOW = 40;\n",
    "bench.cc": """
        #include <benchmark/benchmark.h>
        #include "nap.h"
        void slow(benchmark::State& state) { for (auto _ : state) usleep(SLOW * 1000); }
        void quick(benchmark::State& state) { for (auto _ : state) usleep(10000); }
        BENCHMARK(slow)->Iterations(2)->Unit(benchmark::kMillisecond);
        BENCHMARK(quick)->Iterations(2);
        BENCHMARK_MAIN();
    """,
}
GO = {
    "go.mod": "module nap\ngo 1.19\n",
    "nap.go": "package nap\nconst SLOW = 40\n",
    "nap_test.go": """
        package nap
        import ("testing"; "time")
        func nap(b *testing.B, ms time.Duration) {
            time.Sleep(time.Duration(b.N) * ms * time.Millisecond)
        }
        func Benchmark_slow(b *testing.B) { b.SetBytes(9); nap(b, SLOW) }
        func Benchmark_quick(b *testing.B) { nap(b, 10) }
    """,
}
CRITERION = {
    ".gitignore": "target\n",
    ".cargo/config.toml": """
        source.crates-io.replace-with = "debian"
        source.debian.directory = "/usr/share/cargo/registry"
        profile.bench.opt-level = 0
    """,
    "Cargo.toml": """
        package = { name = "nap", version = "0.1.0", edition = "2018" }
        dev-dependencies.criterion = "0.3"
        bench = [{ name = "speed", harness = false }]
    """,
    "src/lib.rs": "pub const SLOW: u64 = 40;\n",
    "benches/speed.rs": """
        use std::{thread::sleep, time::Duration};
        fn cases(c: &mut criterion::Criterion) {
            c.bench_function("slow", |b| b.iter(|| sleep(Duration::from_millis(nap::SLOW))));
            let name = "a name that is too long for one line/quick";
            c.bench_function(name, |b| b.iter(|| sleep(Duration::from_millis(10))));
        }
        criterion::criterion_group!(all, cases);
        criterion::criterion_main!(all);
    """,
}
RESULT = "$HILLCLIMB_RESULT"
RUN_PYTEST, RUN_PYPERF = ".venv/bin/pytest --benchmark-max-time 0.1", ".venv/bin/python bench.py"
RUN_HYPERFINE = "hyperfine -N --runs 3 'sh slow' 'sh quick'"
BUILD_GOOGLE = "c++ bench.cc -lbenchmark -pthread -o a.out"
RUN_CRITERION = (
    "cargo bench --offline --bench speed -- --noplot"
    " --sample-size 10 --nresamples 1001 --warm-up-time 1 --measurement-time 1"
)
# A harness's files, what its owner has run, its build, and each way to have it report.
HARNESSES = {
    "pytest-benchmark": (
        PYTEST,
        f"{VENV} pytest-benchmark",
        None,
        [f"{RUN_PYTEST} --benchmark-json {RESULT}", RUN_PYTEST],
    ),
    "pyperf": (PYPERF, f"{VENV} pyperf", None, [f"{RUN_PYPERF} -o {RESULT}", RUN_PYPERF]),
    "hyperfine": (
        HYPERFINE,
        "true",
        None,
        [f"{RUN_HYPERFINE} --export-json {RESULT}", RUN_HYPERFINE],
    ),
    "Google Benchmark": (
        GOOGLE,
        "true",
        BUILD_GOOGLE,
        [
            f"./a.out --benchmark_out={RESULT} --benchmark_repetitions=2",
            "./a.out --benchmark_format=json",
            "./a.out --benchmark_repetitions=2",
        ],
    ),
    "go test": (GO, "true", None, ["go test -bench . -benchtime 2x -count 2 -benchmem -cpu 2"]),
    "criterion": (CRITERION, "cargo bench --offline --no-run", None, [RUN_CRITERION]),
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_its_results_are_read_as_they_are(lab, harness):
    files, prepared, build, commands = HARNESSES[harness]
    repo = Repo(lab, files, commands={"build": build})
    add_toolchains(lab)
    shell(repo, prepared)
    edit = "sed -i '/SLOW/s/40/20/' $(git grep -l 'SLOW.*40')"

    for bench in commands:
        run = repo.start(edit, bench=bench, settings={"evaluation.confirm_replicates": 0})
        lab.finish(run, patience_s=300)

        assert lab.events("setup")[0]["baseline"]["scored_by"] == harness
        for replicate, slow_s in zip(lab.replicates(), (0.04, 0.02), strict=True):
            [slow], [quick] = (
                [s for n, s in replicate["instances"].items() if case in n]
                for case in ("slow", "quick")
            )
            # A sleep is never short, and a wrong unit is off by a thousand.
            assert slow_s <= slow < 100 * slow_s
            assert 0.01 <= quick < 1
            assert replicate["score"] == pytest.approx((slow * quick) ** 0.5)
