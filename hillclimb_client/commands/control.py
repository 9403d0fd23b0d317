"""The commands that await, change, stop and remove runs."""

from argparse import Namespace

from hillclimb_client.commands import moved_runs
from hillclimb_client.commands.starting import EXIT_CODES
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimb_client.protocol.wording import parse_setting
from hillclimb_client.views import runs
from hillclimb_client.views.text import note, report, warn

_TIMED_OUT = 124


def wait(client: FullClient, arguments: Namespace) -> int:
    """Block until a run is neither queued nor running."""
    try:
        status = client.status_after(arguments.run, arguments.timeout)
    except TimeoutError:
        note("The daemon has just started, and is still reading the journals. Wait again.")
        return _TIMED_OUT
    if status["state"] in ACTIVE_STATES:
        waited = format_duration(arguments.timeout)
        note(f"Run {status['run_id']} is still {status['state']} after {waited}.")
        if arguments.json:
            report(status, True, runs.outcome)
        return _TIMED_OUT
    report(status, arguments.json, runs.outcome, runs.next_step(status))
    return EXIT_CODES[status["state"]]


def change(client: FullClient, arguments: Namespace) -> None:
    """Change the concurrency or the budgets of a run in progress."""
    words = arguments.words
    run = "latest" if "=" in words[0] else words.pop(0)
    if not words or not all("=" in word for word in words):
        raise InvalidArgument("Give settings as KEY=VALUE, such as concurrency=4 or budget=2h.")
    changed = client.set(run, dict(map(parse_setting, words)))
    warn(changed["warnings"])
    text = runs.started(changed, "Changed")
    report(changed, arguments.json, lambda _: text, runs.next_step(changed))


def stop(client: FullClient, arguments: Namespace) -> None:
    """Stop a run. It can be resumed."""
    if arguments.all and arguments.run != "latest":
        raise InvalidArgument(f"Give either a run, such as {arguments.run}, or --all.")
    if arguments.all:
        report({"runs": client.stop_all(arguments.graceful)}, arguments.json, runs.stopped, "list")
    else:
        stopped = client.stop(arguments.run, graceful=arguments.graceful)
        report(stopped, arguments.json, runs.outcome, runs.next_step(stopped))


def remove(client: FullClient, arguments: Namespace) -> None:
    """Remove a run that is at rest: its journal and its folder, all but best/."""
    run = client.status(arguments.run)
    if moved_runs.moved_to(run):  # Its files would stay, with no journal left to name them.
        raise moved_runs.missing_folder(run)
    if moved_runs.is_missing(run):
        warn([f"{run['folder']} has been moved or removed. If it was moved, remove it yourself."])
    report(client.remove(run["run_id"], arguments.best), arguments.json, runs.removed, "list")
