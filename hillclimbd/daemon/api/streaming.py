"""Streams a view whenever it changes, rate-limited by the time that it takes to build."""

import time
from collections.abc import Callable
from typing import NoReturn

import anyio

from hillclimbd.model.base import Model
from hillclimbd.rpc.link import Emit
from hillclimbd.system.tasks import Signal

_SHORTEST_PAUSE_S = 0.25
# However large the view, a follower takes this share of the event loop at most.
_LARGEST_SHARE = 0.02


async def follow(view: Callable[[], Model], changed: Signal, emit: Emit) -> NoReturn:
    while True:
        seen, began = changed.count, time.monotonic()
        item = view().model_dump()
        took_s = time.monotonic() - began
        await emit(item)
        await anyio.sleep(max(_SHORTEST_PAUSE_S, took_s / _LARGEST_SHARE))
        await changed.wait(seen)
