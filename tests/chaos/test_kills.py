"""SIGKILL at random moments of real runs, from their submission to their last event."""

import itertools
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest
from harness import await_exit
from workload import (
    VICTIMS,
    Workload,
    assert_no_core_shared,
    assert_nothing_held,
    await_admissions,
    below_process,
    folder_of_step,
    long_only,
    named_below,
    score_in,
)

from hillclimb_client.protocol.errors import HillclimbError

ROUNDS = 40
# Of the long form's rounds, these have a second kill, during the recovery from the first.
SECOND_KILLS = 0.3
DURING_SUBMIT, AT_THE_END = 0.15, 0.15
# The run whose events time the kill has this many.
EVENTS = 45
# About what lies between two events, and what a submit takes.
BETWEEN_EVENTS_S, SUBMIT_S = 0.02, 0.1


class Round:
    """Runs side by side, a kill or two, and then the audit of all."""

    def __init__(self, lab, workload, chance, long):
        self._lab = lab
        self._workload = workload
        self._chance = chance
        self._settings = [workload.by_command(), *[workload.by_model()] * long]
        self._kills_twice = long and chance.random() < SECOND_KILLS
        self._promised = []
        self._clients = []
        # By run, what had been reported when a kill came.
        self._reported = {}
        # How often the steps behind those events had started.
        self._starts = {}
        self._kills = Counter()

    def play(self, victim):
        """Return how many of each kind were killed."""
        lab, chance, moment = self._lab, self._chance, self._chance.random()
        # The runner is warm, so that the kill meets work and not imports.
        lab.client.verify("toy", repeat=1)
        self._daemon = lab.daemon()
        with ExitStack() as stack:
            submitting = stack.enter_context(ThreadPoolExecutor(1)).submit(self._submit)
            if victim == "client":
                self._start_clients(stack)
            if moment < DURING_SUBMIT:
                time.sleep(chance.uniform(0, SUBMIT_S))
            else:
                submitting.result()
                late = moment > 1 - AT_THE_END
                self._await_events(chance.randint(EVENTS - 3 if late else 1, EVENTS - 1))
            self._kill(victim)
            submitting.result()
            if self._kills_twice:
                self._daemon = psutil.Process(lab.client.start_daemon()["pid"])
                self._await_events(chance.randint(1, EVENTS - 1))
                self._kill(chance.choice(VICTIMS[:-1]))
        self._audit()
        return self._kills

    def _submit(self):
        for settings in self._settings:
            with suppress(HillclimbError):  # The kill came first. The run may or may not exist.
                self._promised.append(self._lab.client.submit("toy", settings)["run_id"])

    def _start_clients(self, stack):
        settings = [f"--set={key}={value}" for key, value in self._workload.by_command().items()]
        for arguments in ("run", "toy", *settings, "--follow"), ("verify", "toy", "--repeat", 9999):
            self._clients.append(client := stack.enter_context(self._lab.start(*arguments)))
            stack.callback(client.kill)

    def _await_events(self, count):
        for run in self._promised[:1]:
            following = self._lab.client.events(run, follow=True)
            self._remember(run, list(itertools.islice(following, count)))
        for run in self._promised[1:]:
            self._remember(run, list(self._lab.client.events(run)))
        time.sleep(self._chance.uniform(0, BETWEEN_EVENTS_S))

    def _remember(self, run, events):
        earlier = self._reported.get(run, [])
        assert events[: len(earlier)] == earlier[: len(events)]
        self._reported[run] = max(events, earlier, key=len)
        starts = self._workload.starts()
        for event in events:
            if folder := folder_of_step(self._lab.project / "runs" / run, event):
                self._starts.setdefault(folder, starts[folder])

    def _kill(self, victim):
        for pid in self._find(victim):
            below = below_process(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                self._kills[victim] += 1
            await_exit(pid, *below)
        for best in self._lab.project.glob("runs/*/searches/*/best"):
            score_in(best)

    def _find(self, victim):
        if victim in ("client", "daemon"):
            return [each.pid for each in (self._clients if victim == "client" else [self._daemon])]
        # A step lasts a moment only, so look until one has a supervisor or the work is done.
        while not (named := named_below(victim, self._daemon.pid)):
            if not self._lab.client.daemon_status()["active_runs"]:
                return []
        return [self._chance.choice(named)]

    def _audit(self):
        lab, everything = self._lab, []
        lab.client.start_daemon()
        await_admissions(lab)
        runs = [status["run_id"] for status in lab.client.runs()]
        assert set(self._promised) <= set(runs)
        for run in runs:
            events, reported = self._workload.audit(run), self._reported.get(run, [])
            assert events[: len(reported)] == reported
            everything += events
        assert_no_core_shared(everything)
        starts = self._workload.starts()
        assert {folder: starts[folder] for folder in self._starts} == self._starts
        assert_nothing_held(lab)
        for run in runs:
            lab.client.remove(run, best=True)


def play_rounds(lab, workload, chance, victims, long):
    kills = Counter()
    for victim in victims:
        # A round in which the victim was not there to be killed does not count.
        while victim not in (played := Round(lab, workload, chance, long).play(victim)):
            kills += played
        kills += played
    return kills


def test_one_kill_of_each_kind_costs_nothing(lab, model, chance):
    assert set(play_rounds(lab, Workload(lab, model), chance, VICTIMS, long=False)) == set(VICTIMS)


@long_only
@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_at_any_moment_costs_nothing(lab, model, chance, victim, record_property):
    kills = play_rounds(lab, Workload(lab, model), chance, [victim] * ROUNDS, long=True)
    record_property(f"kills in the {ROUNDS} rounds of {victim}", dict(kills))
