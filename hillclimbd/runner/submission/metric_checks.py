"""Adding the limits, objectives and features of a run's settings to those of its problem."""

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.metrics import FurtherObjective, Limit
from hillclimbd.model.problem import Problem
from hillclimbd.model.settings import RunSettings
from hillclimbd.strategies.evolve import EvolveSettings


def features_in(settings: RunSettings) -> list[str]:
    return EvolveSettings.model_validate(getattr(settings, "evolve", {})).features


def with_named_metrics(problem: Problem, settings: RunSettings) -> Problem:
    """A setting replaces what the problem says of the same metric."""
    limits = {each.key: each for each in (*problem.limits, *map(Limit.parse, settings.require))}
    stated = map(FurtherObjective.parse, settings.objectives)
    objectives = {each.name: each for each in (*problem.objectives, *stated)}
    if name := next((each for each in ("score", problem.metric) if each in objectives), None):
        raise InvalidArgument(f"{name} is the score, and so an objective already. Name another.")
    relative = next((each for each in limits.values() if each.relative), None)
    if relative and not problem.has_baseline_code:
        raise InvalidArgument(f"The limit {relative} needs a baseline with code. State a number.")
    named = {
        "limits": list(limits.values()),
        "objectives": list(objectives.values()),
        "features": features_in(settings) if settings.strategy == "evolve" else [],
    }
    return problem.model_copy(update=named)
