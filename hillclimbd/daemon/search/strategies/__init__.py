"""One file for each strategy: which candidate an agent should write next."""

from collections.abc import Callable

from hillclimbd.daemon.search.strategies.base import Strategy
from hillclimbd.daemon.search.strategies.evolve import Evolve
from hillclimbd.daemon.search.strategies.greedy import Greedy
from hillclimbd.daemon.search.tree import Tree
from hillclimbd.model.run import RunContext

_STRATEGIES: dict[str, Callable[[Tree, RunContext], Strategy]] = {
    "greedy": Greedy,
    "evolve": Evolve,
}


def strategy_for(tree: Tree, context: RunContext) -> Strategy:
    """Return a strategy that has seen all the candidates so far."""
    strategy = _STRATEGIES[context.settings.strategy](tree, context)
    for candidate in tree.candidates.values():
        if candidate.settled:
            strategy.observe(candidate)
    return strategy
