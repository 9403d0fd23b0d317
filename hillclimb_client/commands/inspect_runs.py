"""The commands that look at runs."""

import json
import re
from argparse import Namespace
from functools import partial

from hillclimb_client.full_client import FullClient
from hillclimb_client.views import candidates, runs
from hillclimb_client.views.events import describe
from hillclimb_client.views.runs import FIRST_RUN
from hillclimb_client.views.text import note, report, say, terminal_width


def list_runs(client: FullClient, arguments: Namespace) -> None:
    """List your runs."""
    found = client.runs(all_users=arguments.all)
    view = partial(runs.listing, owners=arguments.all, room=terminal_width())
    report({"runs": found}, arguments.json, view, "status RUN" if found else FIRST_RUN)


def status(client: FullClient, arguments: Namespace) -> None:
    """Show a run's best score, budget and jobs, and what each job waits for."""
    found = client.status(arguments.run)
    report(found, arguments.json, runs.status, runs.next_step(found))


def show(client: FullClient, arguments: Namespace) -> None:
    """Show a candidate (by default the best): its scores, feedback and code."""
    run, candidate = _run_and_candidate(arguments)
    shown = client.show(run, candidate or "best")
    logs_of_it = f"logs {shown['run_id']} {shown['search']}/{shown['candidate']}"
    then = logs_of_it if candidate else "summit  (copies the best solution out)"
    report(shown, arguments.json, candidates.titled_details, then)


def logs(client: FullClient, arguments: Namespace) -> None:
    """Show what happened in a run, or the output of one candidate's agent and verifiers."""
    run, candidate = _run_and_candidate(arguments)
    if candidate is None:
        for event in client.events(run, follow=arguments.follow):
            if line := json.dumps(event) if arguments.json else describe(event):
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


def _run_and_candidate(arguments: Namespace) -> tuple[str, str | None]:
    """RUN is optional also before a candidate. No run's id looks like a candidate's."""
    if arguments.candidate is None and re.fullmatch(r"(s\d+/)?(c\d+|best)", arguments.run):
        return "latest", arguments.run
    return arguments.run, arguments.candidate
