"""hillclimb 0.8.2 with a scripted `claude`.

It is spared its sandbox, its usage probe, its login check and its learning, all of which would
only add to its cost.
"""

import json
import os
from pathlib import Path

from benchmarks.peers.tools.base import BUDGET, PEERS_BIN, Search, Tool
from benchmarks.peers.work import Work, write_script

_COMMAND = PEERS_BIN / "hillclimb"
_REPLY = json.dumps({"type": "result", "is_error": False, "result": "done"})


class HillclimbSearch(Search):
    def __init__(self, work: Work, folder: Path, environment: dict[str, str], slots: int) -> None:
        super().__init__(work, folder, environment | {"PATH": f"{folder}/bin:{os.defpath}"})
        (folder / "bin").mkdir()
        write_script(folder / "bin/claude", f"echo '{_REPLY}'\n{work.agent}")
        work.write_problem(folder / "problems/toy")
        settings = {
            "agent_auth": "api-key",
            "concurrency": {"machine_max_agents": slots},
            "paths": {"runtime_python": str(PEERS_BIN / "python")},
        }
        (folder / "hillclimb.yaml").write_text(json.dumps(settings))
        [greedy] = PEERS_BIN.parent.glob("lib/*/site-packages/hillclimb/_catalog/climbers/greedy")
        self._engine = self._spawn(
            _COMMAND,
            "run",
            "toy",
            "--no-detach",
            "--no-learning",
            f"--climber={greedy}/policy.py",
            f"--budget={BUDGET}",
            f"--parallel-agents={work.agents}",
            f"--parallel-replicates={work.replicates_at_once}",
            f"--set=budget.max_evaluations={work.candidates}",
        )

    def wait(self) -> None:
        self._await(self._engine)

    def status(self) -> None:
        self._await(self._spawn(_COMMAND, "status"))

    def scored(self) -> int:
        [journal] = self.folder.glob("runs/*/searches/*/journal.jsonl")
        with journal.open() as lines:
            records = map(json.loads, lines)
            passing = (each for each in records if each.get("status") == "passing")
            return len({each["candidate_id"] for each in passing if each["trials"]})


class Hillclimb(Tool):
    name = "hillclimb"

    def __init__(self, home: Path, slots: int) -> None:
        super().__init__(home, slots)
        self.environment |= {
            "ANTHROPIC_API_KEY": "made-up",
            "HILLCLIMB_QUOTA": "off",
            "HILLCLIMB_SANDBOX": "off",
        }

    def start(self, work: Work) -> HillclimbSearch:
        return HillclimbSearch(work, next(self._projects), self.environment, self.slots)
