"""A runner is its user's process, so the daemon's side of the link takes any reply."""

import json
import socket

import anyio
import pytest

from hillclimb_client.errors import HillclimbError
from hillclimbd.model import steps
from hillclimbd.rpc import Caller, Link, LinkLost
from hillclimbd.wire import Wire


@pytest.mark.parametrize(
    "reply",
    [
        [],
        {"id": [1]},
        {"method": "item"},
        {"method": "item", "params": 3},
        {"id": 1},
        {"id": 1, "error": "no"},
        {"id": 1, "error": {"data": None}},
        {"id": 1, "result": {"unasked": 1}},
    ],
    ids=json.dumps,
)
async def test_nonsense_fails_the_call_and_nothing_else(reply):
    ours, theirs = socket.socketpair()

    async def listen():
        await caller.listen()
        caller.abandon()

    with theirs:
        stream = Wire(ours)
        async with Link.over(stream, 1000) as link, anyio.create_task_group() as tasks:
            caller = Caller(link, lambda: 1, on_hang=pytest.fail)
            tasks.start_soon(listen)
            theirs.sendall(json.dumps(reply).encode() + b"\n")
            with pytest.raises((HillclimbError, LinkLost)):
                await caller.call(steps.Ping())
            tasks.cancel_scope.cancel()
