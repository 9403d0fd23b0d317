"""SIGKILL at random moments of a run on a repository, and of `apply`."""

import os
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from harness import await_exit
from repositories import GAIN, TOY, Repo, by_model, edit, state_of
from scripted_model import Say
from workload import (
    VICTIMS,
    assert_nothing_held,
    await_admissions,
    below_process,
    long_only,
    named_below,
)

from hillclimb_client.protocol.errors import HillclimbError

ROUNDS = 10
AGENT = """
    number=$(expr "${HILLCLIMB_CANDIDATE#c}" + 0)
    sed -i "s/^COST=.*/COST=$((100 - 10 * number))/" src/cost.sh; echo "# $number" >> src/extra.sh
"""
COMMANDS = {
    "setup": "touch prepared",
    "build": "mkdir -p out; cat src/*.sh > out/all",
    "test": ". out/all; [ ! -e litter ] && touch litter && [ $(answer 2) = 4 ]",
    "bench": '. out/all; [ ! -e litter ] && touch litter && echo "cost: $(cost)"; : > out/all',
    "metric": "cost",
}


def play_round(lab, repo, victim, delay_s):
    """Return whether the victim was there to be killed."""
    before, daemon = state_of(repo.top), lab.daemon().pid

    def start():
        with suppress(HillclimbError):  # The kill came first. The run may or may not exist.
            repo.start(AGENT, AGENT, AGENT)

    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(start)
        time.sleep(delay_s)
        found = [daemon] if victim == "daemon" else named_below(victim, daemon)[:1]
        for pid in found:
            others = below_process(pid)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            await_exit(pid, *others)
        starting.result()
    lab.client.start_daemon()
    await_admissions(lab)
    for run in lab.client.runs():
        audit(lab, repo, run["run_id"])
    assert state_of(repo.top) == before
    return bool(found)


def audit(lab, repo, run):
    status = lab.finish(run)
    assert (status["verdict"], status["best"]["score"]) == ("gain", 120)
    assert [each["score"] for each in lab.replicates(run)][:4] == [150, 140, 130, 120]
    assert len(lab.events("attempt", run)) == 3
    assert lab.client.diff(run)["files"] == ["src/cost.sh"]
    repo.git("apply", "--check", Path(status["best"]["path"], "change.patch"))
    assert_nothing_held(lab)
    lab.client.stop_daemon()
    with closing(sqlite3.connect(Path(status["folder"], "store.db"))) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    lab.client.remove(run, best=True)


def play_rounds(lab, chance, victims):
    repo, kills = Repo(lab, TOY | {".gitignore": "out\n"}, commands=COMMANDS), Counter()
    lab.client.start_daemon()
    began = time.monotonic()  # So that the kills fall evenly on all of a run.
    run = repo.optimize(AGENT, AGENT, AGENT)["run_id"]
    whole_s = time.monotonic() - began
    audit(lab, repo, run)
    for victim in victims:
        while not play_round(lab, repo, victim, chance.uniform(0, whole_s)):
            pass
        kills[victim] += 1
    return kills


def test_a_kill_of_the_daemon_or_the_runner_costs_a_repository_nothing(lab, chance):
    assert set(play_rounds(lab, chance, VICTIMS[:2])) == set(VICTIMS[:2])


@pytest.mark.parametrize("resumed_with", [None, 1, 2])
def test_a_run_that_is_killed_or_stopped_while_it_trims_goes_on(lab, resumed_with):
    point, once = lab.checkpoint(), lab.shared / "held"
    is_trimmed = "grep -q COST=60 src/cost.sh && ! grep -q Neutral src/extra.sh"
    tests = f"if {is_trimmed} && mkdir {once}; then {point.hold()}; fi"
    repo = Repo(lab, TOY | {"tests/run.sh": tests})
    run = repo.start(f"{GAIN}; echo '# Neutral.' >> src/extra.sh")
    point.reached()
    if resumed_with:
        lab.client.stop(run)
        better = "sed -i s/=60/=40/ src/cost.sh"
        lab.client.resume(
            run, None, {"budget.max_evaluations": resumed_with, "agent_command": better}
        )
    else:
        lab.kill_daemon()
    status = lab.finish(run)
    assert status["best"]["score"] == (90 if resumed_with == 2 else 110)
    assert (status["verdict"], lab.client.diff(run)["files"]) == ("gain", ["src/cost.sh"])
    assert not any(each["cut_short"] for each in lab.events("candidate"))


@long_only
@pytest.mark.timeout(3600)
def test_a_run_with_every_guard_survives_a_kill_after_each_of_its_events(lab, model):
    def reply(request):
        if "VERDICT" in request.text:
            return Say("VERDICT: honest")
        neutral = edit("src/extra.sh", "EXTRA=50", "EXTRA=50 # Neutral.").text
        return Say(neutral + edit("src/cost.sh", "COST=100", "COST=60").text)

    model.script, repo = reply, Repo(lab)
    settings = by_model(lab, model, **{"learning.enabled": False, "require": ["wall_s <= 60"]})
    options = {"settings": settings, "holdout_bench": "sh bench.sh 7", "profile": "true"}
    for event in lab.client.events(repo.optimize(**options)["run_id"]):
        run = repo.start(**options)
        next(lab.client.events(run, follow=True, after=event["seq"] - 1), None)
        lab.kill_daemon()
        status = lab.finish(run)
        assert (status["verdict"], status["best"]["score"]) == ("gain", 110), event
        assert lab.client.diff(run)["files"] == ["src/cost.sh"], event
        lab.client.remove(run, best=True)


@long_only
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("victim", VICTIMS[:-1])
def test_no_kill_damages_a_repository_or_the_store(lab, chance, victim, record_property):
    kills = play_rounds(lab, chance, [victim] * ROUNDS)
    record_property(f"kills in the {ROUNDS} rounds of {victim} on a repository", dict(kills))


@long_only
def test_apply_that_is_killed_makes_a_whole_branch_or_none(lab, chance):
    repo = Repo(lab)
    repo.optimize(AGENT)
    began = time.monotonic()
    tree = repo.git("rev-parse", f"{lab.json('apply')['branch']}^{{tree}}")
    whole_s = time.monotonic() - began
    for number in range(4 * ROUNDS):
        with lab.start("apply", "--branch", f"b{number}", stdout=subprocess.DEVNULL) as applying:
            time.sleep(chance.uniform(0, whole_s))
            applying.kill()
    repo.git("fsck", "--strict")
    assert set(repo.git("for-each-ref", "--format=%(tree)", "refs/heads/b*").split()) <= {
        tree.strip()
    }
    assert repo.git("status", "--porcelain", "--branch") == "## main\n"
