"""Runs the two sides of a pair in random order, and repeats a pair that was disturbed."""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

from hillclimbd.model.outcomes import Measurement

T = TypeVar("T")
M = TypeVar("M", bound=Measurement)

_DISTURBED_RETRIES = 2


async def in_random_order(
    sides: Sequence[Callable[[], Awaitable[T]]], together: bool = False
) -> list[T]:
    """Return what the sides gave, in the order in which they are given.

    This is what makes a pair fair: whatever favours the first or the second favours neither side.
    """
    results: dict[int, T] = {}

    async def run(side: int) -> None:
        results[side] = await sides[side]()

    order = random.sample(range(len(sides)), len(sides))
    if together:
        async with anyio.create_task_group() as tasks:
            for side in order:
                tasks.start_soon(run, side)
    else:
        for side in order:
            await run(side)
    return [results[side] for side in sorted(results)]


async def until_undisturbed(
    measure: Callable[[], Awaitable[list[M]]],
    on_void: Callable[[list[M]], object],
    only_failures: bool = False,
) -> list[M]:
    """One disturbed run voids all that were made with it. The last try stands, load or not."""
    for _ in range(_DISTURBED_RETRIES):
        runs = await measure()
        if not any("disturbed" in run.flags and (run.error or not only_failures) for run in runs):
            return runs
        on_void(runs)
    return await measure()
