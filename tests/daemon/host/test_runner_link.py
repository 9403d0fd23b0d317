"""A runner is its user's process, so the daemon's side of the link takes any reply."""

import json
import math
import socket

import anyio
import pytest

from hillclimb_client.protocol.errors import HillclimbError
from hillclimbd.model import steps
from hillclimbd.rpc.link import Caller, Link, LinkLost
from hillclimbd.rpc.socket_stream import SocketStream

MOST_BYTES = 1000


async def outcome_of(step, answer):
    """Return the reply to a step, or its error, when the runner sends these bytes."""
    ours, theirs = socket.socketpair()

    async def listen():
        await caller.listen()
        caller.abandon()

    with theirs:
        async with (
            Link.over(SocketStream(ours), MOST_BYTES) as link,
            anyio.create_task_group() as tasks,
        ):
            caller = Caller(link, lambda: 1, on_hang=pytest.fail)
            tasks.start_soon(listen)
            theirs.sendall(answer)
            try:
                return await caller.call(step)
            except (HillclimbError, LinkLost) as error:
                return error
            finally:
                tasks.cancel_scope.cancel()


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
    outcome = await outcome_of(steps.Ping(), json.dumps(reply).encode() + b"\n")
    assert isinstance(outcome, HillclimbError | LinkLost)


async def test_a_reply_without_an_end_is_cut_off_at_the_limit():
    assert isinstance(await outcome_of(steps.Ping(), b" " * (MOST_BYTES + 1)), LinkLost)


@pytest.mark.parametrize("key", ["tokens", "cost_usd", "doubtful_usd"])
@pytest.mark.parametrize("amount", [-1, 7, 10**15, math.inf, math.nan])
async def test_spending_that_would_spoil_the_totals_is_refused(key, amount):
    receipt = {"agent": "openai", "started_at": 0, "ended_at": 1, key: amount}
    reply = json.dumps({"id": 1, "result": [receipt]}).encode() + b"\n"
    outcome = await outcome_of(steps.FetchReceipts(run_id="run", calls=[]), reply)
    if amount == 7:
        assert getattr(outcome[0], key) == 7
    else:
        assert (outcome.code, "FetchReceipts" in str(outcome)) == ("INTERNAL", True)
