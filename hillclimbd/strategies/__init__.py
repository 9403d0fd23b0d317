"""The registry of strategies, which choose each next attempt. Each has a file, and a line here."""

from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import AfterValidator, create_model

from hillclimbd.model.run import RunContext
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.settings import RunSettings
from hillclimbd.strategies.base import Strategy

_CLASSES = (
    "greedy:Greedy",
    "evolve:Evolve",
)

STRATEGIES: dict[str, type[Strategy[Any]]] = {
    cls.name: cls for cls in (resolve_name(f"{__name__}.{each}") for each in _CLASSES)
}


def _name_or_file(strategy: str) -> str:
    if strategy in STRATEGIES or strategy.endswith(".py"):
        return strategy
    raise ValueError(f"should be {', '.join(STRATEGIES)} or a file NAME.py, not {strategy!r:.80}")


_FIELDS: dict[str, Any] = {
    "strategy": (
        Annotated[str, AfterValidator(_name_or_file)],
        RunSettings.model_fields["strategy"].default,
    ),
    **{name: (cls.settings_type, cls.settings_type()) for name, cls in STRATEGIES.items()},
}
# Validates the strategy's name and every strategy's block too, and refuses unknown keys.
SettingsWithStrategies = create_model(
    "SettingsWithStrategies", __base__=RunSettings, __cls_kwargs__={"extra": "forbid"}, **_FIELDS
)


def strategy_for(tree: Tree, context: RunContext) -> Strategy[Any]:
    """Return a strategy that has seen all the candidates so far.

    A user's file does not run here. `greedy` then only guesses which operator's slot to queue for.
    """
    strategy = STRATEGIES.get(context.settings.strategy, STRATEGIES["greedy"])(tree, context)
    for candidate in tree.candidates.values():
        if candidate.settled and not candidate.rejected:
            strategy.observe(candidate)
    return strategy
