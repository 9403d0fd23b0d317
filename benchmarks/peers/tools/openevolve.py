"""OpenEvolve with a scripted server.

It starts no process for a candidate, so the server and an evaluator in Python do what the instant
agent and verifier do. The server runs in this process, and its time is not charged.
"""

import json
import re
import uuid
from pathlib import Path

from benchmarks.peers.tools.base import PEERS_BIN, Search, Tool
from benchmarks.peers.work import Work
from tests.scripted_model import Say, ScriptedModel

_EVALUATOR = """\
import os

def evaluate(path):
    with open(path) as program, open(os.environ["BENCH_LOG"], "a") as log:
        print(file=log)
        return {"combined_score": float(int(program.read()[2:10], 16))}
"""
_SCORED = re.compile(r"Metrics: combined_score=")


class OpenEvolveSearch(Search):
    def __init__(self, work: Work, folder: Path, environment: dict[str, str], url: str) -> None:
        if work != Work(work.candidates, work.agents):
            raise ValueError("OpenEvolve can be given only the instant agent and verifier")
        super().__init__(work, folder, environment)
        settings = {
            "diff_based_evolution": False,
            "llm": {"api_base": f"{url}/v1", "api_key": "made-up", "primary_model": "scripted"},
            "evaluator": {"parallel_evaluations": work.agents, "cascade_evaluation": False},
        }
        (folder / "config.yaml").write_text(json.dumps(settings))
        (folder / "evaluator.py").write_text(_EVALUATOR)
        (folder / "initial.py").write_text(f"# {uuid.UUID(int=0)}\n")
        self._controller = self._spawn(
            PEERS_BIN / "openevolve-run",
            "initial.py",
            "evaluator.py",
            "--config=config.yaml",
            f"--iterations={work.candidates}",
        )

    def wait(self) -> None:
        self._await(self._controller)

    def scored(self) -> int:
        [log] = self.folder.glob("openevolve_output/logs/*.log")
        return len(_SCORED.findall(log.read_text()))


class OpenEvolve(Tool):
    name = "openevolve"

    def __init__(self, home: Path, slots: int) -> None:
        super().__init__(home, slots)
        self._server = ScriptedModel(lambda _: Say(f"```python\n# {uuid.uuid4()}\n```"))
        self._server.start()

    def start(self, work: Work) -> OpenEvolveSearch:
        return OpenEvolveSearch(work, next(self._projects), self.environment, self._server.url)

    def close(self) -> None:
        self._server.stop()
