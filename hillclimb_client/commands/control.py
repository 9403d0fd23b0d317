"""The commands that start, await and stop runs."""

from argparse import Namespace

from hillclimb_client.client import Client
from hillclimb_client.connection import Json
from hillclimb_client.durations import format_duration
from hillclimb_client.errors import InvalidArgument
from hillclimb_client.views import runs
from hillclimb_client.views.text import note, report, say

_EXIT_CODES = {"completed": 0, "failed": 1, "paused": 2, "stopped": 2}
_TIMED_OUT = 124


def submit(client: Client, arguments: Namespace) -> int:
    """Start a run on a problem."""
    started = client.submit(
        arguments.problem, arguments.settings, arguments.seed_from, arguments.name, arguments.queue
    )
    return _see_off(client, started, arguments, "Started")


def resume(client: Client, arguments: Namespace) -> int:
    """Go on with a run that is at rest, or extend a completed one."""
    started = client.resume(arguments.run, arguments.budget, arguments.settings, arguments.queue)
    return _see_off(client, started, arguments, "Resumed")


def wait(client: Client, arguments: Namespace) -> int:
    """Block until a run is neither queued nor running."""
    try:
        status = client.wait(arguments.run, arguments.timeout)
    except TimeoutError:
        status = client.status(arguments.run)
        waited = format_duration(arguments.timeout)
        note(f"Run {status['run_id']} is still {status['state']} after {waited}.")
        if arguments.json:
            report(status, True, runs.outcome)
        return _TIMED_OUT
    report(status, arguments.json, runs.outcome)
    return _EXIT_CODES[status["state"]]


def change(client: Client, arguments: Namespace) -> None:
    """Change the concurrency or the budgets of a run in progress."""
    words = arguments.words
    run = "latest" if "=" in words[0] else words.pop(0)
    if not words or not all("=" in word for word in words):
        raise InvalidArgument("Give settings as KEY=VALUE, such as concurrency=4 or budget=2h.")
    pairs = (word.split("=", 1) for word in words)
    changed = client.set(run, {key: None if value == "null" else value for key, value in pairs})
    for warning in changed["warnings"]:
        note(f"warning: {warning}")
    report(changed, arguments.json, lambda status: runs.started(status, "Changed", detached=False))


def stop(client: Client, arguments: Namespace) -> None:
    """Stop a run. It can be resumed."""
    stopped = client.stop(arguments.run, arguments.graceful, arguments.all)
    if arguments.all:
        report({"runs": stopped}, arguments.json, runs.stopped)
    else:
        report(stopped[0], arguments.json, runs.outcome)


def remove(client: Client, arguments: Namespace) -> None:
    """Remove a run that is at rest: its journal and its folder, all but best/."""
    report(client.remove(arguments.run, arguments.best), arguments.json, runs.removed)


def _see_off(client: Client, started: Json, arguments: Namespace, verb: str) -> int:
    for warning in started["warnings"]:
        note(f"warning: {warning}")
    if not arguments.follow:
        report(started, arguments.json, lambda status: runs.started(status, verb, detached=True))
        return 0

    from hillclimb_client.views.follow import follow  # Only this view needs Rich.

    tell = note if arguments.json else say
    tell(runs.started(started, verb, detached=False))
    try:
        status = follow(client.updates(started["run_id"]), started, to_stderr=arguments.json)
    except KeyboardInterrupt:
        note(f"Detached; the run goes on. To end it: hillclimb stop {started['run_id']}")
        raise
    report(status | {"warnings": started["warnings"]}, arguments.json, runs.outcome)
    return _EXIT_CODES[status["state"]]
