"""Proposing parameter values with Optuna. The study is rebuilt from the history on each call."""

import math
import os
from typing import TYPE_CHECKING

from hillclimbd.model.params import Param, Value, Values
from hillclimbd.model.steps import Propose

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_TRIES_FOR_A_NEW_ONE = 16
# Trials are costly, so the model takes over from random draws sooner than it does by default.
_RANDOM_TRIALS = 6


def propose(step: Propose) -> Values | None:
    """Runs on the step's cores. An affinity mask applies to this thread alone."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, step.on.mask or before)
    try:
        return _propose(step)
    finally:
        os.sched_setaffinity(0, before)


def _propose(step: Propose) -> Values | None:
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _distribution(param) for name, param in step.space.items()}
    # `constant_liar` steers proposals away from the trials in flight.
    sampler = optuna.samplers.TPESampler(
        seed=step.seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
    )
    study = optuna.create_study(sampler=sampler, direction="minimize")
    worst = max((each.loss for each in step.history if each.loss is not None), default=0.0)
    for each in step.history:
        # A failure counts as a poor result, or the tuner would not learn to keep away from it.
        loss = worst + abs(worst) / 10 + 1e-9 if each.loss is None else each.loss
        state, value = (TrialState.COMPLETE, loss) if each.ended else (TrialState.RUNNING, None)
        study.add_trial(
            create_trial(state=state, value=value, params=each.values, distributions=distributions)
        )

    for attempt in range(_TRIES_FOR_A_NEW_ONE):
        drawn = study.ask(distributions).params
        values = {name: _on_grid(step.space[name], value) for name, value in drawn.items()}
        if values not in step.taken:
            return values
        study.sampler = optuna.samplers.RandomSampler(seed=step.seed + attempt)
    return None


def _distribution(param: Param) -> "BaseDistribution":
    """Steps are applied afterwards: Optuna takes none with `log`, nor a default that is off one."""
    from optuna import distributions

    if param.choices:
        return distributions.CategoricalDistribution(param.choices)
    assert param.low is not None
    assert param.high is not None
    if param.type == "int":
        return distributions.IntDistribution(int(param.low), int(param.high), log=param.log)
    return distributions.FloatDistribution(param.low, param.high, log=param.log)


def _on_grid(param: Param, value: Value) -> Value:
    low, high = param.low or 0, param.high or 0
    if not param.step or math.isinf((high - low) / param.step):  # Finer than any float.
        return value
    assert isinstance(value, int | float)
    steps = min(round((value - low) / param.step), int((high - low) / param.step + 1e-9))
    if param.type == "int":
        return min(int(low) + steps * int(param.step), int(high))
    return min(max(float(f"{low + steps * param.step:.12g}"), low), high)
