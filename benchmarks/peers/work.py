"""The work that every tool is given."""

from dataclasses import dataclass
from pathlib import Path

# Both use the shell's built-ins alone, so that a candidate is two processes and no more.
INSTANT_AGENT = 'read -r id </proc/sys/kernel/random/uuid; echo "# $id" >solution.py'
INSTANT_VERIFIER = """\
read -r _ id <"$HILLCLIMB_SOLUTION"
echo $((0x${id%%-*})) >"$HILLCLIMB_RESULT"
echo >>"$BENCH_LOG"
"""
SLEEPING_AGENT = 'echo >>"$BENCH_LOG"; exec sleep 3600'


@dataclass(frozen=True)
class Work:
    """One search. Its two shell scripts may append lines to `$BENCH_LOG`."""

    candidates: int
    agents: int = 1
    agent: str = INSTANT_AGENT
    verifier: str = INSTANT_VERIFIER
    replicates: int = 1
    # 0 is all of them.
    replicates_at_once: int = 0

    def write_problem(self, folder: Path, **evaluation: int) -> None:
        """It has no baseline, so that every verifier run belongs to an agent's candidate."""
        evaluation["n_replicates"] = self.replicates
        folder.mkdir(parents=True)
        (folder / "problem.yaml").write_text(
            f"metric: points\nhigher_is_better: true\nevaluation: {evaluation}\n"
        )
        (folder / "description.md").write_text("Make the points go up.\n")
        write_script(folder / "verifier.sh", self.verifier)


def write_script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
