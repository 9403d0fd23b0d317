"""Items in order of merit, which stays cheap to change however many there are."""

import bisect
import itertools
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from hillclimb_client.protocol.objective import Rank

Item = TypeVar("Item", bound=Hashable)


class Ranking(Generic[Item]):
    """Yields the lowest rank first, and of equal ones that which was placed first."""

    def __init__(self) -> None:
        # The best are last, because that is where a search inserts and removes.
        self._order: list[Item] = []
        self._keys: dict[Item, Rank] = {}
        self._placed = itertools.count()

    def __iter__(self) -> Iterator[Item]:
        return reversed(self._order)

    def place(self, item: Item, rank: Rank | None) -> None:
        """Add it or move it. None removes it."""
        key_of = self._keys.__getitem__
        if item in self._keys:
            del self._order[bisect.bisect_left(self._order, key_of(item), key=key_of)]
            del self._keys[item]
        if rank is not None:
            self._keys[item] = tuple(-each for each in (*rank, next(self._placed)))
            bisect.insort(self._order, item, key=key_of)
