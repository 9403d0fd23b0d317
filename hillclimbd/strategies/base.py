"""The base class of strategies."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, NamedTuple, TypeVar

from hillclimbd.model.base import Model
from hillclimbd.model.routes import AgentOperator
from hillclimbd.model.run import RunContext
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.stored import read_stored

Settings = TypeVar("Settings", bound=Model)

_DEBUG_DEPTH = 3
# Older broken candidates are not worth debugging: the search has moved on.
_BROKEN_WINDOW = 64


class Choice(NamedTuple):
    operator: AgentOperator
    parent: Candidate | None = None
    # Scored programs that the agent is shown beside the parent.
    inspirations: tuple[Candidate, ...] = ()
    # The search has stalled, and this draft is to try a different approach.
    pivot: bool = False
    island: int | None = None
    instruction: str = ""


class Strategy(ABC, Generic[Settings]):
    """A replay rebuilds it, so its state must follow from the tree and from `observe` alone."""

    name: ClassVar[str]
    # The settings below its name, such as `greedy.drafts`. Each needs a default.
    settings_type: type[Settings]

    def __init__(self, tree: Tree, context: RunContext) -> None:
        self.tree = tree
        self.context = context
        self.settings = self.settings_in(context)

    @classmethod
    def settings_in(cls, context: RunContext) -> Settings:
        return read_stored(cls.settings_type, getattr(context.settings, cls.name, {}))

    def observe(self, candidate: Candidate) -> None:
        """Take in a candidate that has been judged, or that tuning gave a better score."""

    @abstractmethod
    def choose(self, progress: float, rng: random.Random) -> Choice:
        """`progress` is the share of the budget that is spent. This must change no state."""

    def next_to_debug(self) -> Candidate | None:
        """Return the newest broken candidate that has tries left and is not being debugged."""
        stated = self.context.settings.debug_depth
        depth = (0 if self.context.blind else _DEBUG_DEPTH) if stated is None else stated
        newest = itertools.islice(reversed(self.tree.broken.values()), _BROKEN_WINDOW)
        free = (c for c in newest if not c.live_children and c.repairs < depth)
        return next(filter(self.tree.may_build_on, free), None)

    def draw_from_front(self, rng: random.Random) -> Candidate | None:
        return draw_evenly(self.tree, (candidate for candidate, _ in self.tree.front), rng)


def draw_evenly(tree: Tree, among: Iterable[Candidate], rng: random.Random) -> Candidate | None:
    """Any may be drawn, and most likely one that has been built on least."""
    allowed = list(filter(tree.may_build_on, among))
    weights = [1 / (1 + each.children) for each in allowed]
    return rng.choices(allowed, weights)[0] if allowed else None
