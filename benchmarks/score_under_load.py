"""Does a score measure the code, or the load?

The solution counts loop turns for one second. It is scored alone, then under each kind of load,
through a real daemon with default settings. The cases alternate, so that a drift in the machine's
speed falls on all of them, and each figure is a median over the median alone. A virtual
machine's speed can also jump, so the solution reports how much of its second it had a CPU, too.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from hillclimb_client.full_client import FullClient

TARGET = 0.95
AGENTS, REPLICATES = 6, 3

SOLUTION = """\
import time
turns, used, end = 0, time.process_time(), time.perf_counter() + 1
while time.perf_counter() < end:
    turns += 1
print('{"score": %d, "cpu_share": %f}' % (turns, time.process_time() - used))
"""
FILES = {
    "problem.yaml": "metric: turns\nhigher_is_better: true\nbaseline: baseline.py\n"
    f"evaluation: {{n_replicates: {REPLICATES}, confirm_replicates: 0}}\n",
    "description.md": "Count loop turns for one second.\n",
    "verifier.sh": '#!/bin/sh\n"$HILLCLIMB_PYTHON" "$HILLCLIMB_SOLUTION" >"$HILLCLIMB_RESULT"\n',
    "baseline.py": SOLUTION,
}
INSTANT_AGENT = 'echo "# $HILLCLIMB_CANDIDATE" >> solution.py'
BUSY_AGENT = "for n in 1 2 3 4 5 6 7 8; do (while :; do :; done) & done; wait"


class Sample(NamedTuple):
    score: float
    cpu_share: float


class Bench:
    def __init__(self, folder: Path) -> None:
        self._problem = folder / "turns"
        self._problem.mkdir()
        for name, text in FILES.items():
            (self._problem / name).write_text(text)
        environment = {"PATH": os.defpath, "HOME": str(folder), "HILLCLIMB_HOME": f"{folder}/home"}
        self.client = FullClient(str(folder), environment)
        # The busy agent must not take the only slot from the run that is being measured.
        Path(folder, "home").mkdir()
        Path(folder, "home/hillclimbd.yaml").write_text("concurrency: {machine_max_agents: 8}")

    def alone(self) -> list[Sample]:
        return self._scores(self._submit(INSTANT_AGENT, agents=1, at_once=1, evaluations=3))

    def crowded(self) -> list[Sample]:
        return self._scores(self._submit(INSTANT_AGENT, AGENTS, at_once=0, evaluations=AGENTS))

    def beside_busy_agent(self) -> list[Sample]:
        busy = self._submit(BUSY_AGENT, agents=1, at_once=0, evaluations=1)
        next(
            event
            for event in self.client.events(busy, follow=True)
            if event.get("operator") == "draft"
        )
        try:
            return self.crowded()
        finally:
            self.client.stop(busy)

    def unscheduled(self) -> list[Sample]:
        """The same work started all at once, as a tool without a ledger would."""
        command = [sys.executable, str(self._problem / "baseline.py")]
        crowd = [
            subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(AGENTS * REPLICATES)
        ]
        return [Sample(**json.loads(process.communicate()[0])) for process in crowd]

    def _submit(self, agent: str, agents: int, at_once: int, evaluations: int) -> str:
        settings = {
            "agent_command": agent,
            "concurrency.parallel_agents": agents,
            "concurrency.parallel_replicates": at_once,
            "budget.max_evaluations": evaluations,
            "paths.runtime_python": sys.executable,
        }
        return self.client.submit(str(self._problem), settings)["run_id"]

    def _scores(self, run: str) -> list[Sample]:
        assert self.client.wait(run)["state"] == "completed"
        return [
            Sample(event["score"], **event["metrics"])
            for event in self.client.events(run)
            if event["event"] == "replicate"
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    rounds = parser.parse_args().rounds

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        cases = {
            "alone": bench.alone,
            f"{AGENTS} agents × {REPLICATES} replicates": bench.crowded,
            "the same, beside an agent with 8 busy processes": bench.beside_busy_agent,
            f"{AGENTS * REPLICATES} copies at once, without the daemon": bench.unscheduled,
        }
        scores: dict[str, list[Sample]] = {name: [] for name in cases}
        try:
            for _ in range(rounds):
                for name, measure in cases.items():
                    scores[name] += measure()
        finally:
            bench.client.stop_daemon()

    alone = statistics.median(each.score for each in scores["alone"])
    cpus = len(os.sched_getaffinity(0))
    print(f"{cpus} CPUs, Linux {platform.release()}, Python {platform.python_version()}")
    print(f"Score over the score alone; the target is {TARGET} or more with the daemon.\n")
    print("| Load | Median | Tenth percentile | Ninetieth | CPU share | Replicates |")
    print("|---|---|---|---|---|---|")
    for name, samples in scores.items():
        tenths = statistics.quantiles((each.score / alone for each in samples), n=10)
        share = statistics.median(each.cpu_share for each in samples)
        figures = " | ".join(f"{each:.2f}" for each in (tenths[4], tenths[0], tenths[8], share))
        print(f"| {name} | {figures} | {len(samples)} |")


if __name__ == "__main__":
    main()
