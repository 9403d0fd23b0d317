"""The time that namespaces add to a step, and that naming denials adds to a write.

One daemon may make namespaces and one may not. They take turns, and each runs one replicate after
another.
"""

import itertools
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.peers.tools.base import scratch
from benchmarks.peers.tools.ours import Ours
from benchmarks.peers.work import Work
from benchmarks.report import print_head, print_row
from hillclimb_client.protocol.replies import Event

ROUNDS, REPLICATES = 10, 50
AIM_MS = 4
WITHOUT_NAMESPACES = [sys.executable, str(Path(__file__).parents[1] / "tests/no_namespaces.py")]

INSTANT = 'echo 1 >"$HILLCLIMB_RESULT"'
# Its network namespace cannot serve the next step.
CONNECTING = f"bash -c 'echo >/dev/udp/127.0.0.1/53' 2>/dev/null; {INSTANT}"
WRITING = """"$HILLCLIMB_PYTHON" -c '
import os, time
start = time.perf_counter()
for _ in range(1000): os.close(os.open("file", os.O_WRONLY | os.O_CREAT))
print((time.perf_counter() - start) * 1000)' >"$HILLCLIMB_RESULT" """


class Refused(Ours):
    name = "refused"


def verify(ours: Ours, verifier: str, sandbox: bool, repeat: int) -> list[Event]:
    problem = ours.state.parent / f"toy{abs(hash(verifier))}"
    if not problem.exists():
        Work(1, verifier=verifier).write_problem(problem)
    (solution := ours.state.parent / "solution.py").write_text("pass\n")
    settings = {
        "paths.runtime_python": sys.executable,
        "concurrency.parallel_replicates": 1,
        "sandbox.enabled": sandbox,
    }
    verified = ours.client.verify(problem, solution, repeat=repeat, settings=settings)
    return verified["replicates"]


def period_ms(ours: Ours, verifier: str, sandbox: bool) -> float:
    starts = [each["started_at"] for each in verify(ours, verifier, sandbox, REPLICATES)]
    return statistics.median(b - a for a, b in itertools.pairwise(starts)) * 1e3


def main() -> None:
    with scratch(Ours, Refused) as [allowed, refused]:
        assert isinstance(allowed, Ours)
        assert isinstance(refused, Ours)
        start = [*WITHOUT_NAMESPACES, sys.executable, "-m", "hillclimb_client", "daemon", "start"]
        subprocess.run(start, env=refused.environment, check=True, capture_output=True)
        cases = {
            "No sandbox": (allowed, False),
            "Landlock alone": (refused, True),
            "With namespaces": (allowed, True),
        }
        rounds: dict[str, list[tuple[float, float, float]]] = {name: [] for name in cases}
        for _, (name, (ours, sandbox)) in itertools.product(range(ROUNDS), cases.items()):
            [writing] = verify(ours, WRITING, sandbox, 1)
            periods = period_ms(ours, INSTANT, sandbox), period_ms(ours, CONNECTING, sandbox)
            rounds[name].append((*periods, writing["score"]))

    print_head("Sandbox", "An instant step", "One that uses loopback", "Opening a file to write")
    for name, figures in rounds.items():
        instant, connecting, opening = map(statistics.median, zip(*figures, strict=True))
        print_row(name, f"{instant:.1f} ms", f"{connecting:.1f} ms", f"{opening:.0f} µs")
    pairs = list(zip(rounds["With namespaces"], rounds["Landlock alone"], strict=True))
    added, with_network = (statistics.median(a[i] - b[i] for a, b in pairs) for i in range(2))
    print(
        f"\nNamespaces add {added:.1f} ms, or {with_network:.1f} ms after a step that used its"
        f" loopback. The aim of {AIM_MS} ms is {'met' if added <= AIM_MS else 'missed'}."
    )


if __name__ == "__main__":
    main()
