"""One daemon and one runner through the same day's work again and again, without growing."""

import itertools
import statistics
import time
from contextlib import closing
from typing import NamedTuple

from harness import COUNTING_AGENT, ECHO_VERIFIER, PATIENCE_S, shared_daemon, until
from scripted_model import Fail
from workload import assert_nothing_held, long_only

SOAK_S = 20 * 60
# Between cycles, so that the soak can run beside other work.
REST_S = 3
# An allocator takes memory in steps, also when nothing leaks.
MOST_GROWTH_BYTES = 3 << 20
LASTING = ("daemon", "hc-runner", "hc-launcher")


class Footprint(NamedTuple):
    resident_bytes: int
    descriptors: int


def work_a_cycle(lab, model, point):
    """Use each kind of step and call, with the usual mishaps, and remove the runs again."""
    client = lab.client
    wide = {"concurrency.parallel_searches": 2, "concurrency.parallel_agents": 2}
    searched = lab.submit(f"{COUNTING_AGENT}; expr $HILLCLIMB_CANDIDATE != c002", 3, wide)
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1"}
    asked = lab.submit(None, 3, direct)
    with closing(lab.connect()) as deserter:
        deserter.post("events", 1, run=searched, follow=True, status=True)
        deserter.post("ps", 2, follow=True)
        deserter.post("list", 3, follow=True)
        assert list(client.updates(searched))[-1]["status"]["state"] == "completed"
    lab.finish(asked)
    assert client.show(searched, "best")["files"]
    assert list(client.logs(asked, "best"))

    stopped = lab.submit(point.hold())
    point.reached()
    client.stop(stopped)
    client.resume(stopped, settings={"agent_command": COUNTING_AGENT, "budget.max_evaluations": 1})
    lab.finish(stopped)

    assert client.verify("toy", repeat=2)["score"] == 0
    with closing(lab.connect()) as deserter:
        about = {"project": str(lab.project), "environment": lab.environment}
        deserter.post("verify", **about, problem="held")
        point.reached()
    assert client.metrics()["metrics"]
    client.reload_daemon()
    for run in searched, asked, stopped:
        client.remove(run, best=True)
    model.requests.clear()


def footprints_at_rest(lab, processes, descriptors=None):
    """Idle supervisors and connections go a moment after their work, and no event tells of that."""
    assert_nothing_held(lab)
    until(lambda: not processes[-1].children())
    give_up_at, earlier = time.monotonic() + PATIENCE_S, None
    while True:
        counts = [process.num_fds() for process in processes]
        settled = all(map(int.__le__, counts, descriptors)) if descriptors else counts == earlier
        if settled or time.monotonic() > give_up_at:
            memory = (process.memory_info().rss for process in processes)
            return list(map(Footprint, memory, counts))
        earlier = counts
        time.sleep(0.05)


def cycles(lab, model):
    """Yield the footprints of the lasting processes after each cycle."""
    point, usual, calls = lab.checkpoint(), model.script, itertools.count()
    # Some calls are refused, so that backing off is part of the work.
    busy = Fail(429, headers={"Retry-After": "0.01"})
    model.script = lambda request: usual(request) if next(calls) % 4 else busy
    lab.problem(f"setsid sleep 600 & {ECHO_VERIFIER}")
    lab.problem(point.hold(), name="held")
    work_a_cycle(lab, model, point)
    processes = [lab.daemon(), *lab.processes("hc-runner"), *lab.processes("hc-launcher")]
    yield (first := footprints_at_rest(lab, processes))
    descriptors = [each.descriptors for each in first]
    while True:
        work_a_cycle(lab, model, point)
        assert not [*lab.state.glob("journals/*/*"), *lab.state.glob("users/*/runs/*")]
        yield footprints_at_rest(lab, processes, descriptors)


def assert_no_descriptor_gained(first, later):
    for name, before, after in zip(LASTING, first, later, strict=True):
        assert after.descriptors <= before.descriptors, name


@shared_daemon
def test_a_cycle_of_work_leaves_no_descriptor_open(lab, model):
    assert_no_descriptor_gained(*itertools.islice(cycles(lab, model), 2))


@long_only
def test_memory_and_descriptors_stay_flat(lab, model, record_property):
    samples, began = [], time.monotonic()
    for footprints in cycles(lab, model):
        samples.append(footprints)
        assert_no_descriptor_gained(samples[0], footprints)
        if time.monotonic() - began > SOAK_S:
            break
        time.sleep(REST_S)

    # The first quarter is for caches and pools to fill.
    quarter = len(samples) // 4
    for name, own in zip(LASTING, zip(*samples, strict=True), strict=True):
        early, late = (
            statistics.median(each.resident_bytes for each in part)
            for part in (own[quarter : 2 * quarter], own[-quarter:])
        )
        figure = (
            f"{len(samples)} cycles, {early / 2**20:.1f} to {late / 2**20:.1f} MiB,"
            f" {own[0].descriptors} to {own[-1].descriptors} descriptors"
        )
        record_property(f"soak, {name}", figure)
        assert late - early <= MOST_GROWTH_BYTES, f"{name}: {figure}"
