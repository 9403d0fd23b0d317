"""The controller behind `parallel_agents: auto`, which sets a search's number of jobs."""

import math
from collections import deque
from typing import NamedTuple

from hillclimb_client.protocol.statistics import mean, median
from hillclimbd.model.events import AttemptEnded, Reason

AUTO_MOST = 30

_SHORTEST_WINDOW = 8
_LONGEST_WINDOW = 240
_MANY_FAILURES = 0.5
_SLOW_S, _QUICK_S = 300.0, 10.0
# Calls that queue for this share of their length show that the machine's slots are all in use.
_QUEUED_SHARE = 0.1
_STEP = 1.5


class Advice(NamedTuple):
    job_limit: int
    reason: Reason


class _Result(NamedTuple):
    failed: bool
    new_best: bool
    wall_s: float


class ConcurrencyController:
    """Advises a search's job limit, from the jobs that ended since the limit last changed."""

    def __init__(self, job_limit: int) -> None:
        self.job_limit = job_limit
        self._results: deque[_Result] = deque(maxlen=_LONGEST_WINDOW)
        self._calls: deque[AttemptEnded] = deque(maxlen=2 * AUTO_MOST)
        self._direction = 0
        self._reversals = 0
        # Below the level at which failures or throttling last set in.
        self._ceiling = AUTO_MOST

    def saw_call(self, call: AttemptEnded) -> None:
        self._calls.append(call)

    def saw_result(self, failed: bool, new_best: bool, wall_s: float) -> None:
        self._results.append(_Result(failed, new_best, wall_s))

    def changed(self, job_limit: int, by_itself: bool) -> None:
        direction = (job_limit > self.job_limit) - (job_limit < self.job_limit)
        if not by_itself:
            self._direction, self._reversals, self._ceiling = 0, 0, AUTO_MOST
        else:
            self._reversals += direction == -self._direction
            self._direction = direction
            if self._trouble():
                self._ceiling = max(self.job_limit - 1, 1)
        self.job_limit = job_limit
        self._results.clear()
        self._calls.clear()

    def advise(self, most: int) -> Advice | None:
        """Failures and throttling come first, then the plateau, then the timing."""
        fewer = max(math.floor(self.job_limit / _STEP), 1)
        more = min(math.ceil(self.job_limit * _STEP), most, self._ceiling)
        if trouble := self._trouble():
            return Advice(fewer, trouble) if fewer < self.job_limit else None
        if not (results := self._window(1)):
            return None
        typical_s = median([each.wall_s for each in results])
        if not any(each.new_best for each in results):
            advice = Advice(more, Reason("plateau", f"no new best in the last {len(results)} jobs"))
        elif typical_s > _SLOW_S:
            advice = Advice(more, Reason("slow_evaluations", "evaluations take over 5 minutes"))
        elif typical_s < _QUICK_S:
            advice = Advice(fewer, Reason("fast_evaluations", "evaluations take under 10 seconds"))
        else:
            return None

        direction = -1 if advice.job_limit == fewer else 1
        is_a_step = (advice.job_limit - self.job_limit) * direction > 0
        if not is_a_step or (direction > 0 and self._slots_are_short()):
            return None
        # Each turn back needs twice the evidence of the one before, so swings die out.
        if direction == -self._direction and not self._window(2 ** (self._reversals + 1)):
            return None
        return advice

    def _window(self, multiple: int) -> list[_Result]:
        """Return the latest results, or none if too few have come since the last change."""
        size = max(2 * self.job_limit, _SHORTEST_WINDOW) * multiple
        return list(self._results)[-size:] if len(self._results) >= size else []

    def _trouble(self) -> Reason | None:
        # Calls that were in flight before the last change say nothing about it.
        settled = len(self._results) >= min(self.job_limit, _SHORTEST_WINDOW) or not self._direction
        if settled and any(call.failure == "rate_limit" for call in self._calls):
            return Reason("rate_limit", "the provider is throttling calls")
        results = self._window(1)
        if (failed := sum(each.failed for each in results)) > _MANY_FAILURES * len(results):
            return Reason("failures", f"{failed} of the last {len(results)} jobs failed")
        return None

    def _slots_are_short(self) -> bool:
        calls = self._calls
        length_s = mean([call.ended_at - call.started_at for call in calls]) if calls else 0.0
        return bool(calls) and mean([call.queued_s for call in calls]) > _QUEUED_SHARE * length_s
