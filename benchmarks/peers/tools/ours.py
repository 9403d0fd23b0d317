"""hillclimbd through its commands, with a daemon of its own and the sandbox on."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.daemon_home import make_home
from benchmarks.peers.tools.base import BUDGET, Search, Tool
from benchmarks.peers.work import INSTANT_VERIFIER, Work
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import NoDaemon
from hillclimb_client.protocol.replies import Event

_COMMAND = Path(sys.executable).with_name("hillclimb")


class OurSearch(Search):
    def __init__(self, work: Work, folder: Path, environment: dict[str, str]) -> None:
        super().__init__(work, folder, environment)
        self.name = folder.name
        self._client = FullClient(folder, self.environment)
        # Pairs would add runs to the measures that count or time those of a noisy verifier.
        evaluation = {} if work.verifier is INSTANT_VERIFIER else {"confirm_replicates": 0}
        work.write_problem(folder / "toy", **evaluation)
        self._run(
            "submit",
            "toy",
            f"--name={self.name}",
            f"--agent-command={work.agent}",
            f"--budget={BUDGET}",
            f"--max-evaluations={work.candidates}",
            f"--parallel-agents={work.agents}",
            f"--parallel-replicates={work.replicates_at_once}",
            f"--set=paths.runtime_python={sys.executable}",
            f"--set=sandbox.write={self.log}",
        )
        if re.search(r"no sandbox|sandbox is off|no seccomp", self._output.read_text()):
            raise self._failure("is not sandboxed")

    def wait(self) -> None:
        self._run("wait", self.name)

    def status(self) -> None:
        self._run("status", self.name)

    def scored(self) -> int:
        verdicts = self.events("candidate")
        return len({each["candidate"] for each in verdicts if each["score"] is not None})

    def events(self, kind: str) -> list[Event]:
        return [each for each in self._client.events(self.name) if each["event"] == kind]

    def _run(self, *arguments: str) -> None:
        self._await(self._spawn(_COMMAND, *arguments))


class Ours(Tool):
    name = "ours"

    def __init__(self, home: Path, slots: int) -> None:
        super().__init__(home, slots)
        self.state = home / "state"
        concurrency = {"machine_max_agents": slots}
        self.environment["HILLCLIMB_HOME"] = make_home(self.state, concurrency=concurrency)
        self.client = FullClient(home, self.environment)

    def start(self, work: Work) -> OurSearch:
        return OurSearch(work, next(self._projects), self.environment)

    def close(self) -> None:
        with suppress(NoDaemon):
            self.client.stop_daemon()
