"""`hillclimb compare` beside hyperfine: the same commands, for the same time, in turns.

docs/performance.md has the method.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple, NoReturn

from benchmarks.daemon_home import make_home
from benchmarks.simulated import print_table
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.statistics import t_quantile

RUN_S, CHANGE = 0.17, 1.03
PROGRAM = "import sys\n\ntotal = 0\nfor i in range(int(sys.argv[1])):\n    total += i * i\n"


class Finding(NamedTuple):
    # Of B's time to A's.
    ratio: float
    verdict: str


def by_hyperfine(folder: Path, a: str, b: str, runs: int) -> Finding:
    """It gives no verdict, so Welch's test is run on its times."""
    options = ["--runs", str(runs), "--style", "none", "--export-json", "times.json"]
    subprocess.run(["hyperfine", *options, a, b], cwd=folder, check=True, capture_output=True)
    times = [each["times"] for each in json.loads((folder / "times.json").read_text())["results"]]
    means = [statistics.fmean(each) for each in times]
    variances = [statistics.variance(each) / runs for each in times]
    freedom = int((runs - 1) * sum(variances) ** 2 / sum(each**2 for each in variances))
    differs = abs(means[1] - means[0]) > t_quantile(0.95, freedom) * math.sqrt(sum(variances))
    verdict = "worse" if means[1] > means[0] else "better"
    return Finding(means[1] / means[0], verdict if differs else "unclear")


def come_and_go(cpu: int) -> NoReturn:
    """Keep one CPU busy for half of the time, in stretches of up to three seconds."""
    os.sched_setaffinity(0, [cpu])
    rng = random.Random(cpu)
    while True:
        until = time.monotonic() + rng.uniform(0.2, 3)
        while time.monotonic() < until:
            pass
        time.sleep(rng.uniform(0.2, 3))


@contextmanager
def changing_load() -> Iterator[None]:
    loads = [
        multiprocessing.Process(target=come_and_go, args=[cpu], daemon=True)
        for cpu in os.sched_getaffinity(0)
    ]
    for load in loads:
        load.start()
    try:
        yield
    finally:
        for load in loads:
            load.kill()
            load.join()


def seconds_of(command: str, folder: Path) -> float:
    def once() -> float:
        began = time.monotonic()
        subprocess.run(command, shell=True, cwd=folder, check=True)
        return time.monotonic() - began

    return statistics.median(once() for _ in range(5))


def measure(client: FullClient, folder: Path, tries: int, budget_s: float) -> list[list[str]]:
    def command(turns: float) -> str:
        return shlex.join([sys.executable, "-S", "work.py", str(round(turns))])

    # Starting Python is part of the time, and does not grow with the turns.
    start_s = seconds_of(command(0), folder)
    turn_s = (seconds_of(command(1e6), folder) - start_s) / 1e6
    same, slower = (command((RUN_S * factor - start_s) / turn_s) for factor in (1, CHANGE))

    def ours(together: bool) -> Callable[[str], Finding]:
        def run(b: str) -> Finding:
            found = client.compare(same, b, budget=budget_s, together=together)
            return Finding(found["ratio"]["mean"], found["verdict"])

        return run

    runs = round(budget_s / 2 / seconds_of(same, folder))
    tools = {
        "hyperfine": lambda b: by_hyperfine(folder, same, b, runs),
        "`compare`": ours(together=False),
        "`compare --together`": ours(together=True),
    }
    found: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for _ in range(tries):
        for name, tool in tools.items():
            for b in same, slower:
                found[name, b].append(tool(b))

    def scatter(name: str) -> float:
        logs = ([math.log(each.ratio) for each in found[name, b]] for b in (same, slower))
        return math.sqrt(statistics.fmean(map(statistics.variance, logs)))

    def share(name: str, b: str, *verdicts: str) -> str:
        return f"{sum(each.verdict in verdicts for each in found[name, b])} of {tries}"

    return [
        [
            name,
            share(name, same, "better", "worse"),
            share(name, slower, "worse"),
            share(name, slower, "better"),
            f"{scatter(name):.1%}",
            f"{scatter(name) / scatter('hyperfine'):.2f}",
        ]
        for name in tools
    ]


def false_alarms(client: FullClient, tries: int) -> str:
    """Twenty tries cannot tell a rate of 2% from one of 10%, so a quick command gets many more."""
    verdicts = [client.compare(":", ":", pairs=25)["verdict"] for _ in range(tries)]
    return f"{tries - verdicts.count('unclear')} of {tries}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=20, help="for each figure (default: 20)")
    parser.add_argument("--budget", type=float, default=10, help="seconds a try (default: 10)")
    arguments = parser.parse_args()
    if not shutil.which("hyperfine"):
        sys.exit("This needs hyperfine on PATH. Debian: apt install hyperfine")
    header = [
        "Tool",
        "Differs from itself",
        "Finds +3%",
        "Calls it faster",
        "Scatter",
        "Over hyperfine's",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("work.py").write_text(PROGRAM)
        home = make_home(folder / "home")
        client = FullClient(folder, {"PATH": os.defpath, "HILLCLIMB_HOME": home})
        client.compare("true", "true", pairs=1)
        try:
            for title, load in ("Idle", nullcontext), ("Load that comes and goes", changing_load):
                with load():
                    print_table(
                        title, header, measure(client, folder, arguments.tries, arguments.budget)
                    )
                    alarms = false_alarms(client, 20 * arguments.tries)
                    print(f"`compare --pairs 25` calls `:` different from itself in {alarms}.\n")
        finally:
            client.stop_daemon()


if __name__ == "__main__":
    main()
