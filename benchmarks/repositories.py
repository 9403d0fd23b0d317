"""What a candidate costs on a large repository, besides its own commands.

A repository has 200 C files that `make` builds, and text files up to its size. Each candidate edits
one C file and is a new best, so it is built, tested and measured twice.
"""

import itertools
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.peers.tools.base import scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.report import print_head, print_row

# By the number of files, the aim for our own time.
AIMS_S = {2000: 0.3, 20_000: 1.0}
AIM_BYTES = 100_000
SOURCES, CANDIDATES, FILES_IN_A_FOLDER = 200, 30, 20

MAKEFILE = """\
app: $(patsubst %.c,%.o,$(wildcard src/*.c))
\t@cc -o $@ $^
%.o: %.c
\t@echo compiled $<; cc -c -o $@ $<
"""
MAIN = '#include <stdio.h>\nint cost(void);\nint main(void) { printf("cost: %d\\n", cost()); }\n'
AGENT = 'echo "int cost(void) { return 1000 - 1${HILLCLIMB_CANDIDATE#c} % 1000; }" > src/cost.c'
# Its running time goes to its log, to be taken out of ours.
BUILD = "bash -c 'TIMEFORMAT=%R; time make'"


def make_repository(top: Path, size: int) -> None:
    files = {f"src/f{n}.c": f"int f{n}(void) {{ return {n}; }}\n" for n in range(SOURCES - 2)}
    files |= {"src/cost.c": "int cost(void) { return 1000; }\n", "src/main.c": MAIN}
    files |= {"Makefile": MAKEFILE, ".gitignore": "*.o\napp\n"}
    for n in range(size - len(files)):
        files[f"docs/{n // 1000}/{n // FILES_IN_A_FOLDER}/{n}.md"] = f"Page {n}.\n" * 100
    for path, text in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(text)
    commit = "git -c user.name=a -c user.email=a@localhost -c gc.auto=0 commit -qm Start"
    subprocess.run(
        f"git init -q && git add . && {commit} && make",
        shell=True,
        cwd=top,
        check=True,
        capture_output=True,
    )


def disk_bytes(*paths: Path) -> int:
    below = (each for path in paths for each in (path, *path.rglob("*")))
    return sum(each.lstat().st_blocks * 512 for each in below)


def measure(ours: Ours, size: int) -> list[str]:
    make_repository(top := ours.state.parent / f"repository{size}", size)
    settings = {"agent_command": AGENT, "budget.max_evaluations": CANDIDATES}
    commands = {"build": BUILD, "test": "./app", "bench": "./app", "metric": "cost"}
    asked_at = time.time()
    run = ours.client.optimize(top, settings, **commands)["run_id"]
    status = ours.client.wait(run)
    assert status["verdict"] == "gain", status["reason"]

    events = [each for each in ours.client.events(run) if "candidate" in each]
    search, own_s, compiled = Path(status["folder"], "searches/s1"), [], []
    judged = [each for each in events if each["event"] == "candidate"]
    for before, after in itertools.pairwise(judged):
        steps = [each for each in events if before["seq"] < each["seq"] < after["seq"]]
        commands_s = sum(each["wall_s"] for each in steps if "wall_s" in each)
        [log] = search.glob(f"candidates/{after['candidate']}/trials/*/build/*/build.log")
        *lines, build_s = log.read_text().splitlines()
        own_s.append(after["time"] - before["time"] - commands_s - float(build_s))
        compiled.append(sum(line.startswith("compiled") for line in lines))
    typical_s = statistics.median(own_s)
    kept = (
        disk_bytes(
            search,
            *Path(status["folder"]).glob("store.db*"),
            *ours.state.glob(f"journals/*/{run}*"),
        )
        / CANDIDATES
    )
    met = typical_s < AIMS_S[size] and kept < AIM_BYTES and max(compiled) == 1
    return [
        f"{size:,}",
        f"{judged[0]['time'] - asked_at:.1f} s",
        f"{own_s[0]:.2f} s",
        f"{typical_s:.2f} s (aim {AIMS_S[size]:g})",
        f"{kept / 1000:.0f} kB",
        str(max(compiled)),
        "met" if met else "missed",
    ]


def main() -> None:
    print_head(
        "Files",
        "To the baseline's score",
        "First candidate",
        "Each later one",
        "Disk for each",
        "Most files compiled",
        "Aims",
    )
    with scratch(Ours) as [ours]:
        assert isinstance(ours, Ours)
        for size in AIMS_S:
            print_row(*measure(ours, size))


if __name__ == "__main__":
    main()
