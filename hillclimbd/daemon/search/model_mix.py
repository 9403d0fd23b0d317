"""What each model of a run has cost and gained, and which of a mix gets the next call."""

import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from hillclimbd.model.events import AttemptEnded, ReviewEnded
from hillclimbd.model.outcomes import PROVIDER_FAULTS
from hillclimbd.model.routes import Route
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.status import ModelStatus

# Gains get rarer as a search goes on, so a call counts less with each later one of the run.
_DECAY = 0.99
_REMEMBERED_GAINS = 500
# Each model starts with this many gains, at the whole mix's rate.
_PRIOR_GAINS = 1.0
# A model without a price would get every call, so it counts as this share of the dearest.
_LEAST_COST_SHARE = 0.05

Author = tuple[str, str | None]


@dataclass
class _Tally:
    calls: int = 0
    cost_usd: float = 0.0
    gains: set[Candidate] = field(default_factory=set)
    # Without reviews, and without calls that its provider turned down.
    attempts: int = 0
    attempts_usd: float = 0.0
    recent_attempts: float = 0.0


class ModelMix:
    def __init__(self) -> None:
        self._tallies: dict[Author, _Tally] = defaultdict(_Tally)
        self._attempts = 0
        # Each with the number of attempts before it.
        self._recent_gains: deque[tuple[int, Candidate]] = deque(maxlen=_REMEMBERED_GAINS)
        self._picks: Counter[Route] = Counter()

    def saw_call(self, call: AttemptEnded | ReviewEnded) -> None:
        own = self._tallies[call.agent, call.model]
        own.calls += 1
        own.cost_usd += call.cost_usd
        if isinstance(call, AttemptEnded) and call.failure not in PROVIDER_FAULTS:
            for each in self._tallies.values():
                each.recent_attempts *= _DECAY
            self._attempts += 1
            own.attempts += 1
            own.attempts_usd += call.cost_usd
            own.recent_attempts += 1

    def saw_gain(self, candidate: Candidate) -> None:
        if candidate.author and candidate not in (gains := self._tallies[candidate.author].gains):
            gains.add(candidate)
            self._recent_gains.append((self._attempts, candidate))

    def pick(self, routes: list[Route], adaptive: bool, seed: int) -> Route:
        """Without `adaptive`, in exact proportion to the weights. With it, they are a bias."""
        if not (adaptive and routes[1:] and all(self._picks[each] for each in routes)):
            untried = [each for each in routes if adaptive and not self._picks[each]]
            route = min(untried or routes, key=lambda e: (self._picks[e] + 0.5) / e.weight)
        elif known := [each for each in routes if self._tally(each).attempts]:
            route = self._most_promising(known, random.Random(f"{seed}/{self._picks.total()}"))
        else:  # The first calls are still in flight.
            route = min(routes, key=lambda e: (e.price.output if e.price else 0, self._picks[e]))
        self._picks[route] += 1
        return route

    def status(self) -> list[ModelStatus]:
        return [
            ModelStatus(
                agent=agent,
                model=model,
                calls=own.calls,
                cost_usd=own.cost_usd,
                gains=sum(map(_stands, own.gains)),
            )
            for (agent, model), own in self._tallies.items()
            if own.calls
        ]

    def _tally(self, route: Route) -> _Tally:
        return self._tallies[route.agent, route.model]

    def _most_promising(self, routes: list[Route], rng: random.Random) -> Route:
        """Thompson sampling: draw each one's rate of gains, and divide by its cost for a call."""
        gains: dict[Author | None, float] = defaultdict(float)
        for at, candidate in self._recent_gains:
            gains[candidate.author] += _DECAY ** (self._attempts - at) * _stands(candidate)
        attempts = sum(each.recent_attempts for each in self._tallies.values())
        prior_attempts = _PRIOR_GAINS * (attempts + 1) / (sum(gains.values()) + 1)
        costs = {r: self._tally(r).attempts_usd / self._tally(r).attempts for r in routes}
        least_cost = max(costs.values()) * _LEAST_COST_SHARE or 1.0

        def draw(route: Route) -> float:
            own, tries = gains[route.agent, route.model], self._tally(route).recent_attempts
            rate = rng.gammavariate(_PRIOR_GAINS + own, 1 / (prior_attempts + tries))
            return route.weight * rate / max(costs[route], least_cost)

        return max(routes, key=draw)


def _stands(gain: Candidate) -> bool:
    return gain.score is not None and not gain.rejected
