"""What a strategy in a user's file adds to a candidate's time, early and late in a long run."""

import argparse
import statistics
import sys

from benchmarks.peers.tools.base import scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import INSTANT_AGENT, Work
from benchmarks.report import print_head, print_row

STRATEGY = """
def choose(search):
    return {"parent": search.rng.choice(search.ranked[:3] or [None])}
"""
WINDOW = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=3000)
    candidates = parser.parse_args().candidates
    with scratch(Ours) as [ours]:
        assert isinstance(ours, Ours)
        project = ours.state.parent
        Work(0).write_problem(project / "toy")
        (project / "mine.py").write_text(STRATEGY)
        settings = {
            "agent_command": INSTANT_AGENT,
            "strategy": str(project / "mine.py"),
            "budget": {"max_evaluations": candidates, "total_s": "1h"},
            "paths.runtime_python": sys.executable,
        }
        run = ours.client.wait(ours.client.submit(project / "toy", settings)["run_id"])
        assert run["spent"]["evaluations"] == candidates, run["reason"]
        choices_ms, judged_at = [], None
        for event in ours.client.events(run["run_id"]):
            if event["event"] == "candidate":
                judged_at = event["time"]
            elif event["event"] == "opened" and judged_at:
                choices_ms.append(1e3 * (event["time"] - judged_at))
    print_head("Candidates so far", "From one judgement to the next choice")
    for start in 0, candidates - WINDOW:
        median_ms = statistics.median(choices_ms[start : start + WINDOW])
        print_row(f"{start:,} to {start + WINDOW:,}", f"{median_ms:.1f} ms")


if __name__ == "__main__":
    main()
