"""Which tools take part, and how much work they get."""

from dataclasses import dataclass, field

from benchmarks.peers.tools.base import Tool


def _size(default: int, meaning: str) -> int:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Options:
    tools: tuple[type[Tool], ...]
    candidates: int = _size(1000, "throughput, and the peer's growth: the length of the search")
    long_candidates: int = _size(10_000, "growth: the length of our search")
    rounds: int = _size(4, "score: how often the cases are taken in turn")
    calls: int = _size(100, "handover: the agent calls of each search")
    handovers: int = _size(25, "handover: repeat the searches until there are this many")
    verifier_ms: int = _size(0, "handover: how long a verifier sleeps")
    searches: int = _size(30, "resting: the searches whose agents sleep")
    seconds: int = _size(15, "resting, leases: how long to watch")
    repeats: int = _size(20, "status: how often to run it")

    @property
    def shell_tools(self) -> list[type[Tool]]:
        """Those whose agents and verifiers are processes."""
        return [tool for tool in self.tools if tool.name != "openevolve"]
