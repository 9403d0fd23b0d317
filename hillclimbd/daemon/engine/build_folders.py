"""Assigns a repository's trials to the warm folders that they are built and measured in.

The runner builds whatever a folder lacks, so nothing here has to outlast a restart.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import anyio

# A search, a candidate and a trial.
Key = tuple[str, str, int]

BASELINE: Key = "", "c000", 0
# Each trial that is being scored takes a copy of the repository.
_MOST_SCORED_AT_ONCE = 4


def key_of(search: str, candidate: str, trial: int) -> Key:
    """All searches share the baseline."""
    return BASELINE if (candidate, trial) == BASELINE[1:] else (search, candidate, trial)


class BuildFolders:
    def __init__(self, leaders: Callable[[], Iterable[Key]] = tuple) -> None:
        self._leaders = leaders
        # The least recently used is first.
        self._numbers: dict[Key, int] = {}
        self._kept: Counter[Key] = Counter()
        self._scoring = anyio.Semaphore(_MOST_SCORED_AT_ONCE)
        self._turns: dict[int, anyio.Lock] = defaultdict(anyio.Lock)

    @asynccontextmanager
    async def scoring(self, key: Key) -> AsyncIterator[None]:
        """Wait until a trial may have a folder, and keep its build there."""
        async with self._scoring:
            with self.keeping(key):
                yield

    @contextmanager
    def keeping(self, *keys: Key) -> Iterator[None]:
        self._kept += Counter(keys)
        try:
            yield
        finally:
            self._kept -= Counter(keys)

    @asynccontextmanager
    async def using(self, keys: Sequence[Key], queue: bool) -> AsyncIterator[list[int]]:
        """Yield each trial's folder, which takes one run at a time.

        With `queue`, wait for that here rather than on a lease. An agent's try must not: those
        ahead of it may be waiting for the cores that its agent holds.
        """
        with self.keeping(*keys):
            numbers = [self._assign(key) for key in keys]
            async with AsyncExitStack() as turns:
                for number in sorted(set(numbers)) if queue else ():
                    await turns.enter_async_context(self._turns[number])
                yield numbers

    def _assign(self, key: Key) -> int:
        needed = {BASELINE, *self._kept, *self._leaders()}
        unneeded = (each for each in self._numbers if each not in needed)
        holder = key if key in self._numbers else next(unneeded, None)
        number = self._numbers.pop(holder) if holder else len(self._numbers)
        self._numbers[key] = number
        return number
