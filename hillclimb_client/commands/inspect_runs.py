"""The commands that look at runs."""

import json
import re
from argparse import Namespace
from functools import partial

from hillclimb_client.commands.moved_runs import warn_if_missing
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import decoded
from hillclimb_client.views import candidates, events, runs, steering
from hillclimb_client.views.text import note, report, say, terminal_width


def list_runs(client: FullClient, arguments: Namespace) -> None:
    """List your runs."""
    found = client.runs(all_users=arguments.all)
    view = partial(runs.listing, owners=arguments.all, room=terminal_width())
    report({"runs": found}, arguments.json, view, "status RUN" if found else runs.FIRST_RUN)


def status(client: FullClient, arguments: Namespace) -> None:
    """Show a run's best score, budget and jobs, and what each job waits for."""
    warn_if_missing(found := client.status(arguments.run))
    report(found, arguments.json, runs.status, runs.next_step(found))


def show(client: FullClient, arguments: Namespace) -> None:
    """Show a candidate (by default the best): its scores, feedback, and diff or code."""
    run, candidate = _run_and_candidate(arguments)
    shown = client.show(run, candidate or "best")
    if not shown["files"]:
        warn_if_missing(client.status(shown["run_id"]))
    logs_of_it = f"logs {shown['run_id']} {shown['search']}/{shown['candidate']}"
    is_change = [each["name"] for each in shown["files"]] == ["change.patch"]
    then = f"apply {shown['run_id']}" if is_change else "summit  (copies the best solution out)"
    then = logs_of_it if candidate else then
    if not (arguments.json or arguments.code or (is_change and not candidate)):
        shown = {**shown, "files": _diff_if_shorter(client, shown)}
    report(shown, arguments.json, candidates.titled_details, then)


def _diff_if_shorter(client: FullClient, shown: Json) -> list[Json]:
    files: list[Json] = shown["files"]
    if not (files and "trial" in shown) or shown["candidate"] == "c000":
        return files
    found = client.diff(shown["run_id"], f"{shown['search']}/{shown['candidate']}@{shown['trial']}")
    is_shorter = 0 < len(found["diff"]) < sum(len(each["text"]) for each in files)
    title = f"its diff from {found['a']}; --code prints it whole"
    return [{"name": title, "text": decoded(found["diff"])}] if is_shorter else files


def front(client: FullClient, arguments: Namespace) -> None:
    """List the candidates that no other beats on all objectives."""
    status = client.status(arguments.run)
    run = status["run_id"]
    then = (
        f"apply {run} CANDIDATE"
        if status["repository"]
        else f"summit --run {run} --candidate CANDIDATE"
    )
    report(client.front(run), arguments.json, steering.front, then if status["best"] else None)


def logs(client: FullClient, arguments: Namespace) -> None:
    """Show what happened in a run, or the output of one candidate's agent and verifiers."""
    run, candidate = _run_and_candidate(arguments)
    if candidate is None:
        for event in client.events(run, follow=arguments.follow):
            if line := json.dumps(event) if arguments.json else events.describe(event):
                say(line)
        return
    current = None
    for piece in client.logs(run, candidate, arguments.follow):
        if arguments.json:
            print(json.dumps(piece))
            continue
        if piece["name"] != current:
            say(("\n" if current else "") + f"==> {piece['name']} <==")
        current = piece["name"]
        say(piece["text"], end="")
    if current is None and not arguments.json:
        note(f"The agent and verifiers of {candidate} have printed nothing.")


def journal(client: FullClient, arguments: Namespace) -> None:
    """Print a run's events, one JSON object a line."""
    for event in client.events(arguments.run, follow=arguments.follow):
        print(json.dumps(event))


def run_and_candidates(arguments: Namespace, *candidates: str | None) -> list[str]:
    """RUN is optional also before a candidate. No run's id looks like a candidate's."""
    words = [arguments.run, *filter(None, candidates)]
    is_candidate = None in candidates and re.fullmatch(r"(s\d+/)?(c\d+|best)(@\d+)?", arguments.run)
    return ["latest", *words] if is_candidate else words


def _run_and_candidate(arguments: Namespace) -> tuple[str, str | None]:
    run, *candidate = run_and_candidates(arguments, arguments.candidate)
    return run, next(iter(candidate), None)
