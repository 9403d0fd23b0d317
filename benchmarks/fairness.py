"""What a run with a quick verifier scores beside one with a slow verifier, over what it does alone.

Both have the default settings and a scripted model, on two cores. All times are those of a 60 s
and a 0.1 s verifier, 5 s replies and a budget of 4 minutes, divided by `--speed`.
"""

import argparse
import os
import sys
import time

from benchmarks.peers.tools.base import scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import Work
from benchmarks.report import print_head, print_row
from tests.scripted_model import Request, Say, ScriptedModel

VERIFIER_S = {"slow": 60.0, "quick": 0.1}
REPLY_S, BUDGET_S = 5.0, 240.0
AIM = 0.7


def evaluations(names: list[str], speed: float) -> dict[str, int]:
    """Submit these runs at once, and count what each has scored when its budget ends."""

    def reply(request: Request) -> Say:
        time.sleep(REPLY_S / speed)
        return Say(f"```python\nprint({request.number})\n```")

    with scratch(Ours) as [ours], ScriptedModel(reply) as model:
        assert isinstance(ours, Ours)
        project = ours.state.parent
        settings = {
            "agent": "openai",
            "model": "scripted",
            "base_url": f"{model.url}/v1",
            "price": {"input": 0, "output": 0},
            "budget.total_s": BUDGET_S / speed,
            "paths.runtime_python": sys.executable,
        }
        runs = {}
        for name in names:
            verifier = f'sleep {VERIFIER_S[name] / speed}; echo 1 >"$HILLCLIMB_RESULT"'
            Work(0, verifier=verifier).write_problem(project / name, confirm_replicates=0)
            runs[name] = ours.client.submit(project / name, settings)["run_id"]
        time.sleep(BUDGET_S / speed)
        return {name: ours.client.status(run)["spent"]["evaluations"] for name, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", type=float, default=4, help="divide all times by this")
    speed = parser.parse_args().speed
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    together = evaluations(list(VERIFIER_S), speed)
    alone = {name: evaluations([name], speed)[name] for name in VERIFIER_S}
    print_head("Verifier", "Evaluations alone", "Beside the other", "Share")
    for name, seconds in VERIFIER_S.items():
        share = f"{together[name] / alone[name]:.0%}"
        print_row(f"{seconds / speed:g} s", str(alone[name]), str(together[name]), share)
    met = together["quick"] >= AIM * alone["quick"]
    print(f"\nThe aim of {AIM:.0%} for the quick run is {'met' if met else 'missed'}.")


if __name__ == "__main__":
    main()
