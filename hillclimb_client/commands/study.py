"""The command that runs a study. The daemon keeps its runs going, whatever becomes of it."""

import hashlib
import json
import os
import secrets
import shlex
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hillclimb_client.commands.starting import EXIT_CODES
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import FailedPrecondition, ResourceExhausted
from hillclimb_client.protocol.locations import Home
from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimb_client.protocol.wording import count, dollars
from hillclimb_client.study import comparison
from hillclimb_client.study.plan import Plan, label, make_plan
from hillclimb_client.views import studies
from hillclimb_client.views.text import note, report, score, warn

_PICK_UP = "The same command picks it up"


def study(client: FullClient, arguments: Namespace) -> int:
    """Run each combination of problems and settings several times, and compare them."""
    asked = (
        arguments.problem,
        arguments.vary,
        arguments.repeat,
        arguments.settings,
        arguments.seed_from,
    )
    plan = make_plan(client, *asked, needs_agents=not arguments.dry_run)
    warn(plan.warnings)
    cap = f", for at most {dollars(plan.max_cost_usd)} in all" if plan.max_cost_usd else ""
    size = f"{count(len(plan.groups), 'group')} × {count(plan.repeats, 'run')}{cap}"
    if arguments.dry_run:
        groups = [{"problem": each.problem, "settings": each.varied} for each in plan.groups]
        text = "\n".join([size, *(label(each.problem, each.varied) for each in plan.groups)])
        report(
            {"groups": groups, "max_cost_usd": plan.max_cost_usd}, arguments.json, lambda _: text
        )
        return 0

    unfinished = _unfinished_file([os.getcwd(), arguments.name, *asked])
    if not (is_picked_up := unfinished.exists()):
        name = f"{arguments.name or 'study'}-{time.strftime('%Y%m%d-%H%M%S')}"
        unfinished.write_text(json.dumps([f"{name}-{secrets.token_hex(2)}", plan.digests]))
    study_id, began_with = json.loads(unfinished.read_text())
    for what, _ in sorted(plan.digests.items() ^ began_with.items()):
        raise FailedPrecondition(
            f"{what} has changed since study {study_id} began, so its runs would not be alike. Put"
            " it back, or start a new study with another --name."
        )
    note(f"{'Picked up' if is_picked_up else 'Started'} study {study_id}: {size}")
    try:
        _start_runs(client, plan, study_id, arguments.seed_from)
        runs = _await_runs(client, study_id) if arguments.follow else _runs(client, study_id)
    except KeyboardInterrupt:
        note(f"Detached; its runs go on. {_PICK_UP}, and `hillclimb stop --all` ends them.")
        raise
    found = comparison.compare(runs)
    warn(_remarks(runs))
    report(found, arguments.json, studies.outcome, f"report {shlex.quote(study_id)}")
    if any(run["reason_code"] in ("strategy_failed", "template_failed") for run in runs):
        note("Once that file is mended, start a new study with another --name.")
    elif any(run["state"] not in ("completed", "failed") for run in runs):
        note(f"Not all of its runs have ended. {_PICK_UP}.")
    else:
        unfinished.unlink(missing_ok=True)
    return max(EXIT_CODES.get(run["state"], 0) for run in runs)


def _unfinished_file(command: object) -> Path:
    """It holds a study's id until that has printed its last table."""
    (folder := Path(Home(os.environ).state, "studies")).mkdir(0o700, parents=True, exist_ok=True)
    return folder / hashlib.sha256(json.dumps(command, sort_keys=True).encode()).hexdigest()[:32]


def _runs(client: FullClient, study_id: str) -> list[Json]:
    return comparison.runs_of(study_id, client.runs())


def _start_runs(client: FullClient, plan: Plan, study_id: str, seeds: list[str]) -> None:
    known = {(r["study"]["group"], r["study"]["repeat"]): r for r in _runs(client, study_id)}
    for number, repeat, settings in plan.turns():
        group, run = plan.groups[number], known.get((number, repeat))
        if not run:
            place = {"id": study_id, "group": number, "repeat": repeat, "settings": group.varied}
            _when_there_is_room(
                client, partial(client.submit_to_study, group.problem, settings, seeds, place)
            )
        elif run["state"] in ("paused", "stopped") and not run["resume_at"]:
            _when_there_is_room(client, partial(client.resume, run["run_id"], queue=True))


def _when_there_is_room(client: FullClient, start: Callable[[], object]) -> None:
    while True:
        active = [run["run_id"] for run in client.runs() if run["state"] in ACTIVE_STATES]
        try:
            start()
            return
        except ResourceExhausted as refusal:
            if refusal.reason_code != "queue_full":
                raise
        for runs in client.run_updates():
            if sum(run["state"] in ACTIVE_STATES for run in runs) < len(active) or not active:
                break


def _await_runs(client: FullClient, study_id: str) -> list[Json]:
    told, runs = set[str](), list[Json]()
    for listed in client.run_updates():
        runs = comparison.runs_of(study_id, listed)
        resting = [
            run for run in runs if run["state"] not in ACTIVE_STATES and not run["resume_at"]
        ]
        for run in (each for each in resting if each["run_id"] not in told):
            told.add(run["run_id"])
            ending = score(run["best"]["score"]) if run["state"] == "completed" else run["reason"]
            about = label(run["problem"], run["study"]["settings"])
            note(f"[{len(told)}/{len(runs)}] {about}: {run['state']}, {ending}")
        if len(resting) == len(runs):
            break
    return runs


def _remarks(runs: list[Json]) -> list[str]:
    digests = {(run["study"]["group"], run["problem"], run["scoring_digest"]) for run in runs}
    groups = [(group, problem) for group, problem, _ in digests]
    changed = {problem for group, problem in groups if groups.count((group, problem)) > 1}
    return [f"The verifier or the data of {each} changed during the study." for each in changed]
