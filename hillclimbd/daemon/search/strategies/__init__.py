"""One file for each strategy: which candidate an agent should write next."""

from collections.abc import Callable

from hillclimbd.model.run import Site
from hillclimbd.search.strategies.base import Strategy
from hillclimbd.search.strategies.evolve import Evolve
from hillclimbd.search.strategies.greedy import Greedy
from hillclimbd.search.tree import Tree

_STRATEGIES: dict[str, Callable[[Tree, Site], Strategy]] = {"greedy": Greedy, "evolve": Evolve}


def strategy_for(tree: Tree, site: Site) -> Strategy:
    """Return a strategy that has seen all the candidates so far."""
    strategy = _STRATEGIES[site.settings.strategy](tree, site)
    for candidate in tree.candidates.values():
        if candidate.settled:
            strategy.observe(candidate)
    return strategy
