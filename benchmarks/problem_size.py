"""How a run's disk and a candidate's time grow with the problem, up to ten times a usual size."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.peers.tools.base import scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import INSTANT_AGENT, write_script
from benchmarks.report import print_head, print_row
from hillclimb_client.full_client import FullClient

MB = 10**6
CANDIDATES, RUNS = 50, 3
ROUNDS, IN_A_ROUND = 5, 20
# Every candidate scores higher than the last, so each is a new best, which is the dearest kind.
AGENT = f'{INSTANT_AGENT}; echo "${{HILLCLIMB_CANDIDATE#c}}" >>solution.py'
SCORER = 'tail -n 1 solution.py | sed "s/^0*//" >"$HILLCLIMB_RESULT"'


def write_problem(folder: Path, solution: str = ":") -> Path:
    """It has two steps and both kinds of hidden files, and so four snapshots."""
    (folder / "data").mkdir(parents=True)
    for name in "labels", "holdout":
        (folder / "data" / name).write_text(name)
    (folder / "description.md").write_text("Make the points go up.\n")
    (folder / "baseline.py").write_text("-1\n")
    write_script(folder / "run.sh", solution)
    write_script(folder / "score.sh", SCORER)
    (folder / "problem.yaml").write_text(
        "metric: points\nhigher_is_better: true\nbaseline: baseline.py\n"
        "run: [run.sh]\nscore: [score.sh]\nprivate: [data/labels]\n"
        "holdout: true\nholdout_inputs: [data/holdout]\n"
    )
    return folder


def search(client: FullClient, problem: Path, candidates: int) -> str:
    settings = {
        "agent_command": AGENT,
        "budget.max_evaluations": candidates,
        "concurrency": 1,
        "holdout.enabled": False,
        "paths.runtime_python": sys.executable,
    }
    status = client.wait(client.submit(problem, settings)["run_id"])
    assert status["best"], status["reason"]
    assert status["best"]["score"] == candidates, status["reason"]
    return status["run_id"]


def disk_mb(folder: Path) -> float:
    used = subprocess.run(["du", "-sB1", folder], capture_output=True, check=True)
    return int(used.stdout.split()[0]) / MB


def data_on_disk(client: FullClient, project: Path, factor: int) -> str:
    """No entry is over the size from which it would be used in place."""
    problem = write_problem(project / "toy")
    for number in range(factor):
        (problem / f"part{number}").write_bytes(os.urandom(200 * MB))
    for _ in range(RUNS):
        search(client, problem, 1)
    return f"{disk_mb(project / 'runs'):,.0f} MB"


def scratch_on_disk(client: FullClient, project: Path, factor: int) -> str:
    problem = write_problem(project / "toy", f"head -c {20 * MB * factor} /dev/zero >scratch")
    search(client, problem, CANDIDATES)
    return f"{disk_mb(project / 'runs'):,.1f} MB"


def time_for_a_candidate(client: FullClient, project: Path, factor: int) -> str:
    """A run with the files and one without take turns, by being resumed."""
    few, many = write_problem(project / "few"), write_problem(project / "many")
    for number in range(9000 * factor):
        (many / "data" / str(number)).write_text(str(number))
    times: dict[str, list[float]] = {search(client, each, 1): [] for each in (few, many)}
    for number, run in itertools.product(range(1, ROUNDS + 1), times):
        client.resume(run, settings={"budget.max_evaluations": number * IN_A_ROUND})
        client.wait(run)
        ends = [each["time"] for each in client.events(run) if each["event"] == "candidate"]
        assert len(ends) == 1 + number * IN_A_ROUND
        times[run].append((ends[-1] - ends[1 - IN_A_ROUND]) / (IN_A_ROUND - 2) * 1e3)
    without, with_files = times.values()
    ratio = statistics.median(a / b for a, b in zip(with_files, without, strict=True))
    return f"{statistics.median(with_files):.0f} ms, {ratio:.2f} × that with no files"


MEASURES: dict[str, tuple[str, Callable[[FullClient, Path, int], str]]] = {
    "data": (f"Disk for {RUNS} runs of a problem of 200 MB", data_on_disk),
    "files": ("Time for a candidate, with 9,000 files", time_for_a_candidate),
    "scratch": (f"Disk after {CANDIDATES} candidates that each leave 20 MB", scratch_on_disk),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES)
    only = parser.parse_args().only
    print_head("Measure", "At that size", "At ten times it")
    for title, measure in [MEASURES[only]] if only else MEASURES.values():
        cells = []
        for factor in 1, 10:
            with scratch(Ours) as [ours]:
                assert isinstance(ours, Ours)
                (project := ours.state.parent / "project").mkdir()
                cells.append(measure(FullClient(project, ours.environment), project, factor))
        print_row(title, *cells)


if __name__ == "__main__":
    main()
