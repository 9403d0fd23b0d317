"""Small real programs build and score under default settings, and leave the home folder alone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import REPOSITORY, below, in_both_sandboxes, shared_daemon

pytestmark = [shared_daemon, pytest.mark.timeout(600)]

PYTHON = REPOSITORY / ".tools/languages/bin/python"
TOOLS = "cc", "make", "cmake", "cargo", "go", "javac", "node", "npm", "uname"
RUN_PYTHON = f"{PYTHON} main.py"

# The command and the files of programs that print 42.
PROGRAMS = {
    "multiprocessing": (
        RUN_PYTHON,
        {
            "main.py": """
                import multiprocessing
                if __name__ == "__main__":
                    context = multiprocessing.get_context("spawn")
                    with context.Manager() as manager, context.Pool(2) as pool:
                        print(sum(pool.map(abs, manager.list([-40, -2])[:])))
            """
        },
    ),
    "joblib": (
        RUN_PYTHON,
        {
            "main.py": """
                import joblib, numpy
                large = numpy.full(1 << 20, 21)  # It goes to the workers through /dev/shm.
                jobs = (joblib.delayed(numpy.max)(large) for _ in range(2))
                print(sum(joblib.Parallel(n_jobs=2)(jobs)))
            """
        },
    ),
    "numba": (
        f"{PYTHON} problem/source/main.py",
        {
            "main.py": """
                import numba
                @numba.njit(cache=True, parallel=True)
                def count(n):
                    total = 0
                    for _ in numba.prange(n):
                        total += 1
                    return total
                print(count(42))
            """
        },
    ),
    "matplotlib": (
        RUN_PYTHON,
        {
            "main.py": """
                from matplotlib import pyplot
                pyplot.title("42")
                pyplot.savefig("plot.png")
                print(pyplot.gca().get_title())
            """
        },
    ),
    "cython": (
        RUN_PYTHON,
        {"main.py": "import cython\nprint(cython.inline('return a + 2', a=40, quiet=True))"},
    ),
    "c": (
        "cmake -B build >&2 && cmake --build build >&2 && build/main",
        {
            "CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.13)
                project(main C)
                add_executable(main main.c)
            """,
            "main.c": '#include <stdio.h>\nint main(void) { return puts("42") < 0; }',
        },
    ),
    "rust": (
        "cargo run --quiet --release",
        {
            "Cargo.toml": '[package]\nname = "main"\nversion = "0.1.0"\nedition = "2021"',
            "src/main.rs": 'fn main() { println!("{}", 6 * 7); }',
        },
    ),
    "go": (
        "go run .",
        {
            "go.mod": "module example\ngo 1.19",
            "main.go": 'package main\nimport "fmt"\nfunc main() { fmt.Println(6 * 7) }',
        },
    ),
    "java": (
        "javac Main.java && java Main",
        {
            "Main.java": """
                import java.nio.file.Files;
                public class Main {
                    public static void main(String[] arguments) throws Exception {
                        var file = java.io.File.createTempFile("answer", null).toPath();
                        System.out.println(Files.readString(Files.writeString(file, "42")));
                    }
                }
            """
        },
    ),
    "node": (
        "npm --no-update-notifier start --silent",
        {
            "package.json": '{"scripts": {"start": "node main.js"}}',
            "main.js": """
                const fs = require("fs"), file = `${require("os").tmpdir()}/${process.pid}`;
                fs.writeFileSync(file, "42");
                console.log(fs.readFileSync(file, "utf8"));
                fs.unlinkSync(file);
            """,
        },
    ),
}


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in below(folder)}


@in_both_sandboxes
@pytest.mark.parametrize("home", ["fresh", "warm"])
@pytest.mark.parametrize("language", PROGRAMS)
def test_a_program_builds_and_scores(lab, language, home):
    command, files = PROGRAMS[language]
    lab.environment["PATH"] = ":".join(
        dict.fromkeys(map(os.path.dirname, map(shutil.which, TOOLS)))
    )
    lab.environment["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    lab.problem(f'set -e; cp -r problem/source/. .; {command} > "$HILLCLIMB_RESULT"')
    lab.folder("problems/toy/source", files)
    if home == "warm":
        lab.folder("shell/problem/source", files)
        folder = lab.folder("shell", files)
        subprocess.run(command, shell=True, cwd=folder, env=lab.environment, check=True)

    before = state_of(lab.user_home)
    verified = lab.client.verify("toy")
    assert (verified["score"], verified["warnings"]) == (42, [])
    assert state_of(lab.user_home) == before


@in_both_sandboxes
@pytest.mark.parametrize("hidden", [[], ["labels"]])
def test_go_builds_inside_a_git_repository(lab, hidden):
    lab.environment["PATH"] += f":{os.path.dirname(shutil.which('go'))}:/usr/bin"
    subprocess.run(["git", "init", "--quiet", lab.project], check=True)
    lab.problem('cp problem/source/* . && go build -o main && ./main > "$HILLCLIMB_RESULT"')
    lab.folder("problems/toy/source", PROGRAMS["go"][1])
    lab.folder(".", {"labels": "1"})
    run = lab.submit("sleep 600", settings={"sandbox.deny_read": hidden})
    baseline = lab.await_event(run, "replicate")
    assert (baseline["score"], baseline["denials"]) == (42, [])
