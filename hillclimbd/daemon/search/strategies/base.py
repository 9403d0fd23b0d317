"""What a strategy is, and the rule that all of them share."""

import itertools
import random
from typing import NamedTuple, Protocol

from hillclimbd.daemon.search.candidate import Candidate
from hillclimbd.daemon.search.tree import Tree
from hillclimbd.model.routes import AgentOperator
from hillclimbd.model.run import RunContext

_DEBUG_DEPTH = 3
# Older faults are no longer worth a call: the search has moved on.
_BROKEN_WINDOW = 64


class Choice(NamedTuple):
    operator: AgentOperator
    parent: Candidate | None = None
    # Scored programs that the agent is shown beside the parent.
    inspirations: tuple[Candidate, ...] = ()
    # The search has stalled, and this draft is to take another road.
    pivot: bool = False
    island: int | None = None


class Strategy(Protocol):
    def observe(self, candidate: Candidate) -> None:
        """Take in a candidate that has its verdict, or that tuning gave a better score."""

    def choose(self, progress: float, rng: random.Random) -> Choice:
        """`progress` is the share of the budget that is spent. Asking changes nothing."""


def fault_to_mend(tree: Tree, context: RunContext) -> Candidate | None:
    """Return the newest broken candidate that nobody is mending, if it has tries left."""
    stated = context.settings.debug_depth
    depth = (0 if context.blind else _DEBUG_DEPTH) if stated is None else stated
    newest = itertools.islice(reversed(tree.broken.values()), _BROKEN_WINDOW)
    return next((each for each in newest if not each.live_children and each.repairs < depth), None)
