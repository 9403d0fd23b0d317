"""The message at submit that compares the cores a run could use with those it will get."""

from typing import NamedTuple

from hillclimb_client.protocol.wording import count, size
from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.model.settings import Concurrency
from hillclimbd.model.visible_gpus import VisibleGpus


class Remote(NamedTuple):
    # In replicates at once.
    capacity: int
    only: bool


class Forecast:
    def __init__(
        self,
        allocator: Allocator,
        user: str,
        asked: Concurrency,
        replicates: int,
        on_floor: bool = True,
        remote: Remote | None = None,
        visible_gpus: VisibleGpus = None,
    ) -> None:
        """`on_floor` is false for a run of direct model calls, which start no process."""
        self._allocator = allocator
        self._asked = asked
        self._remote = remote
        self._gpus = len(allocator.memory_and_gpus.usable_gpus(asked.needs(False, visible_gpus)))
        self._on_floor = on_floor
        self._policy = allocator.policy(user)
        self._width = width = asked.solution_cpus
        self._at_once = asked.replicates_at_once(replicates)
        self._jobs = asked.parallel_searches * asked.usual_jobs
        self._wanted = self._jobs * self._at_once
        self._cap = self._policy.max_cores or len(allocator.ledger.cores)
        self._choice = len(allocator.ledger.choice(width))
        self._beside = min(allocator.beside_floor(width) if on_floor else self._choice, self._cap)

    def warning(self) -> str | None:
        remote = self._remote
        if not remote and (shortage := self._shortage()):
            return shortage
        here = 0 if remote and remote.only else self._beside // self._width
        if self._wanted <= here + (remote.capacity if remote else 0):
            return None
        return f"{self.arithmetic()} The rest queues; scores are unaffected."

    def arithmetic(self) -> str:
        asked = self._asked
        return (
            f"{count(asked.parallel_searches, 'search', 'searches')}"
            f" × {count(asked.usual_jobs, 'agent')} × {count(self._at_once, 'replicate')}"
            f" × {count(self._width, 'CPU')} = {count(self._wanted * self._width, 'core')} that"
            f" this run could keep busy. {self._supply()}"
        )

    def _supply(self) -> str:
        here = f"The machine has {self._limits()}: {self._outcome()}."
        if not self._remote:
            return here
        there = f"The cluster has room for {count(self._remote.capacity, 'verifier')} at once."
        return there if self._remote.only or self._width > self._cap else f"{here} {there}"

    def _limits(self) -> str:
        ledger = self._allocator.ledger
        limits = count(cores := len(ledger.cores), "core")
        if self._on_floor:
            limits += f", of which agents use {ledger.floor_size}"
        if self._choice < cores:
            limits += f" and verifiers keep to {self._choice} of one speed (see cores.mix_classes)"
        return limits + (f", and you may use {self._cap}" if self._cap < cores else "")

    def _outcome(self) -> str:
        verifiers = min(self._beside // self._width, self._wanted)
        at_once = f"{count(verifiers, 'verifier')} will run at once"
        if not self._on_floor:
            return at_once
        alone = min(min(self._choice, self._cap) // self._width, self._wanted)
        caps = self._jobs, self._allocator.max_agents, self._policy.max_agents
        agents = count(min(filter(None, caps)), "agent")
        if not verifiers:
            return f"{count(alone, 'verifier')} will take turns with {agents}"
        more = f" ({alone} while no agent runs)" if alone > verifiers else ""
        return f"{at_once} beside {agents}{more}"

    def _shortage(self) -> str | None:
        """Say so if memory or GPUs allow fewer verifiers at once than the cores would."""
        memory_and_gpus, fitting = self._allocator.memory_and_gpus, []
        if each := self._asked.solution_memory:
            limit = f"{size(memory_and_gpus.memory_bytes)} of memory at {size(each)} each"
            fitting.append((memory_and_gpus.memory_bytes // each, limit))
        if each := self._asked.solution_gpus:
            limit = f"{count(self._gpus, 'GPU')} at {each} each"
            fitting.append((self._gpus // each, limit))
        if not fitting or min(fitting)[0] >= min(self._wanted, self._cap // self._width):
            return None
        most, limit = min(fitting)
        return f"With {limit}, {count(most, 'verifier')} will run at once. The rest queues."
