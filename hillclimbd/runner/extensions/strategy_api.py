"""What a user's `choose(search)` is given. docs/extending.md promises these names."""

import bisect
import random
from dataclasses import dataclass, field
from typing import Any, NoReturn


@dataclass(eq=False)
class Candidate:
    id: str
    operator: str
    parent: str | None
    status: str
    score: float | None
    metrics: dict[str, float]
    instances: dict[str, float]
    within_limits: bool
    params: dict[str, Any] | None
    notes: str
    reason: str | None
    instruction: str
    children: int
    # Sorts the best first. None for one that cannot be built on.
    rank: list[float] | None = field(repr=False)


class ReadOnlyList(list[Candidate]):
    """Copying the lists for each choice would take time, and a changed one would mislead."""

    def _refuse(self, *_arguments: object, **_options: object) -> NoReturn:
        raise TypeError("this list is read-only; use sorted(...), or copy it with list(...)")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse


class Search:
    """It is brought up to date in place, so that a choice costs nothing for older candidates."""

    def __init__(self) -> None:
        self.candidates = ReadOnlyList()
        self.ranked = ReadOnlyList()
        self.best: Candidate | None = None
        self.front: list[Candidate] = []
        self.progress = 0.0
        self.higher_is_better = True
        self.rng = random.Random()
        self._by_id: dict[str, Candidate] = {}

    def __getitem__(self, name: str) -> Candidate:
        return self._by_id[name]

    def update(self, fields: dict[str, Any]) -> None:
        if not (candidate := self._by_id.get(fields["id"])):
            candidate = self._by_id[fields["id"]] = Candidate(**fields)
            list.insert(
                self.candidates,
                bisect.bisect(self.candidates, _number(candidate), key=_number),
                candidate,
            )
        elif candidate.rank is not None:
            list.pop(self.ranked, self._place_of(candidate))
        vars(candidate).update(fields)
        if candidate.rank is not None:
            list.insert(self.ranked, self._place_of(candidate), candidate)

    def _place_of(self, candidate: Candidate) -> int:
        return bisect.bisect_left(self.ranked, _order(candidate), key=_order)

    def prepare(self, question: dict[str, Any]) -> None:
        self.best = self._by_id.get(question["best"])
        self.front = [self[name] for name in question["front"]]
        self.progress, self.higher_is_better = question["progress"], question["higher_is_better"]
        self.rng.seed(question["seed"])


def _number(candidate: Candidate) -> int:
    return int(candidate.id[1:])


def _order(candidate: Candidate) -> tuple[list[float], int]:
    return candidate.rank or [], _number(candidate)
