"""Enforces `budget.max_cost_usd` across concurrent calls, by reserving money before each."""

from collections.abc import Iterator
from contextlib import contextmanager

from hillclimbd.daemon.search.state import RunState
from hillclimbd.model.routes import Route, Usage
from hillclimbd.system.tasks import Signal

# A coding agent that is cut off sooner than this has mostly wasted what it spent.
_USEFUL_ALLOWANCE_USD = 1.0
_LEAST_ALLOWANCE_USD = 0.01
# This share of the cap is kept back, or the last change could not be reviewed.
_REVIEWS_SHARE = 0.1


class CostCap:
    def __init__(self, state: RunState) -> None:
        self._state = state
        # In dollars, for each call in flight.
        self.set_aside: list[float] = []
        self.call_ended = Signal()
        # No further call fits, and none is in flight that could release some of its reserve.
        self.empty = False

    def allowance(self, route: Route, worst: Usage, for_review: bool = False) -> float | None:
        """Return what to set aside for a call, or None if that is not there now."""
        settings = self._state.context.settings
        if not settings.budget.max_cost_usd or not route.uses_model:
            return 0.0
        left = settings.budget.max_cost_usd - self._state.cost_usd - sum(self.set_aside)
        left -= self._state.doubtful_usd
        if self._state.context.reviewer and not for_review:
            left -= min(settings.budget.max_cost_usd * _REVIEWS_SHARE, _USEFUL_ALLOWANCE_USD)
        if route.direct:
            most = route.most_cost(worst.input, worst.output)
            return most if most <= left + 1e-9 else None
        # A coding agent has no ceiling of its own, so it is given one: a share of what is left.
        typical = 0.0 if for_review else self._state.typical_call_cost_usd
        if left < max(typical, _LEAST_ALLOWANCE_USD):
            return None
        places = sum(search.controller.job_limit for search in self._state.searches.values())
        share = left / max(places - len(self.set_aside), 1)
        return min(max(share, 2 * typical, _USEFUL_ALLOWANCE_USD), left)

    @contextmanager
    def setting_aside(self, dollars: float) -> Iterator[None]:
        self.set_aside.append(dollars)
        try:
            yield
        finally:
            self.set_aside.remove(dollars)
            self.call_ended.fire()
