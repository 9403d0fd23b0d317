"""Any bytes on the daemon's socket get an answer or none, and leave the connection usable."""

import itertools
import json
import socket

import pytest
from fuzzing import fuzz, json_values, mutated
from harness import PATIENCE_S, shared_daemon, strict_json
from hypothesis import example, given
from hypothesis import strategies as st

from hillclimb_client.protocol.locations import socket_address
from hillclimbd.daemon.api import requests

pytestmark = [shared_daemon, pytest.mark.usefixtures("run")]

# Those that only look. The parameters of the others are read by the same code.
CALLS = (
    requests.GetStatus,
    requests.List,
    requests.Events,
    requests.Show,
    requests.StreamLogs,
    requests.Try,
)
LAST = {"id": "last", "method": "daemon.status"}


def requests_for(call):
    names = st.sampled_from([name for name in call.model_fields if name != "follow"] + ["other"])
    values = json_values | st.sampled_from(["latest", "best", "c000", "s1/c1", "2"])
    return st.fixed_dictionaries(
        {"method": st.just(call.method), "params": st.dictionaries(names, values, max_size=3)}
    )


well_formed = st.one_of(*map(requests_for, CALLS))
any_shape = st.dictionaries(
    st.sampled_from(["id", "method", "params", "jsonrpc"]),
    json_values | st.sampled_from(["cancel", "ps", {"id": 1}]),
)
lines = mutated((well_formed | any_shape).map(lambda each: json.dumps(each).encode())) | st.binary()


def nested(depth):
    return b'{"id": 1, "method": "status", "params": {"run": %b}}' % (b"[" * depth + b"]" * depth)


@pytest.fixture
def run(lab):
    lab.problem()
    return lab.search(evaluations=1)


def converse(lab, pieces, awaited):
    """Send the pieces and then `LAST`. Return what came, once all `awaited` ids are answered."""
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as received:
        link.settimeout(PATIENCE_S)
        with socket_address(str(lab.state / "hillclimbd.sock")) as address:
            link.connect(address)
        for piece in *pieces, json.dumps(LAST).encode() + b"\n":
            link.sendall(piece)
        messages, unanswered = [], {LAST["id"], *awaited}
        while unanswered:
            messages.append(strict_json(received.readline()))
            unanswered.discard(messages[-1].get("id"))
    for error in (each["error"] for each in messages if "error" in each):
        assert error["data"].get("reason_code") != "bug", error
    return messages


@fuzz
@given(st.lists(lines, max_size=5))
@example([b'{"id": %b, "method": "ps"}' % (b"9" * digits) for digits in (4300, 4301)])
@example([nested(depth) for depth in range(940, 1000)])
@example([b'{"id": "\\ud800", "method": "\\udfff"}', b"\xff\xfe{\0}\0", b"", b"\r"])
def test_no_line_breaks_the_connection(lab, sent):
    messages = converse(lab, [line + b"\n" for line in sent], awaited=[])
    assert messages[-1]["result"]["pid"] == messages[0]["params"]["pid"]


@fuzz
@given(st.lists(well_formed, max_size=8), st.lists(st.integers(0, 1000), max_size=8))
def test_each_request_is_answered_once_wherever_the_stream_is_cut(lab, sent, cuts):
    stream = "".join(json.dumps(each | {"id": n}) + "\n" for n, each in enumerate(sent)).encode()
    edges = [0, *sorted(cuts), None]
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
    replies = [each for each in converse(lab, pieces, range(len(sent))) if "id" in each]
    assert len(replies) == len(sent) + 1
    assert all(("result" in each) != ("error" in each) for each in replies)
