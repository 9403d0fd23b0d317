"""Clients in a crowd, and clients that do not read."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from harness import COUNTING_AGENT, PATIENCE_S, shared_daemon, until
from workload import assert_nothing_held

from hillclimb_client.protocol.locations import socket_address

pytestmark = shared_daemon

CROWD = 200


def test_200_clients_at_once_all_get_the_whole_answer(lab):
    lab.problem()
    point = lab.checkpoint()
    run = lab.submit(f"{point.hold()}; {COUNTING_AGENT}", evaluations=1)
    point.reached()
    daemon, about = lab.daemon(), {"project": str(lab.project), "environment": lab.environment}
    descriptors = daemon.num_fds()
    all_connected = threading.Barrier(CROWD, action=point.release, timeout=PATIENCE_S)

    def visit(number):
        with closing(lab.connect()) as connection:
            all_connected.wait()
            if number % 20 == 0:
                assert connection.call("verify", **about, problem="toy")["result"]["score"] == 0
            else:
                assert "result" in connection.call(["status", "ps", "list"][number % 3])
            events, message = [], connection.call("events", run=run, follow=True)
            while "id" not in message:
                events += message["params"]["item"]["events"]
                message = connection.receive()
            return events, message["result"]["best"]["score"]

    with ThreadPoolExecutor(CROWD) as crowd:
        visits = list(crowd.map(visit, range(CROWD)))
    assert visits == [(list(lab.client.events(run)), 1)] * CROWD
    assert_nothing_held(lab)
    until(lambda: daemon.num_fds() <= descriptors)


def test_a_client_that_sends_and_never_reads_is_held_back_and_holds_nothing(lab):
    lab.problem()
    request = json.dumps({"id": 1, "method": "ps"}).encode() + b"\n"
    about = {"project": str(lab.project), "environment": lab.environment}
    verify = {"id": 2, "method": "verify", "params": about | {"problem": "toy", "repeat": 3}}
    with ExitStack() as stack:
        deaf = stack.enter_context(socket.socket(socket.AF_UNIX))
        deaf.connect(stack.enter_context(socket_address(str(lab.state / "hillclimbd.sock"))))
        deaf.sendall(json.dumps(verify).encode() + b"\n")
        deaf.setblocking(False)

        def send_more():
            sent = 0
            try:
                while sent < 1 << 24:
                    sent += deaf.send(request * 100)
            except BlockingIOError:
                return sent
            raise AssertionError("the daemon takes requests without end")

        requests = send_more() // len(request)
        # The daemon has had its turn with this client by the time that it has served another.
        while lab.search(evaluations=1) and (more := send_more()):
            requests += more // len(request)
            assert requests < 100_000
        assert_nothing_held(lab)

        deaf.settimeout(PATIENCE_S)
        lines = stack.enter_context(deaf.makefile("rb"))
        messages = (json.loads(line) for line in lines)
        assert next(each for each in messages if each.get("id") == 2)["result"]["score"] == 0
