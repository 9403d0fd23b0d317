"""The commands that steer a search."""

from argparse import Namespace

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimb_client.views import runs, steering
from hillclimb_client.views.text import note, report, warn


def hint(client: FullClient, arguments: Namespace) -> None:
    """Tell the agents something, in every later prompt."""
    if [arguments.text is not None, arguments.list, arguments.remove is not None].count(True) != 1:
        raise InvalidArgument("Give a run, and then one of a text, --list and --remove N.")
    status: Json
    if arguments.list:
        status = {**client.status(arguments.run), "warnings": []}
    elif arguments.text is None:
        status = client.remove_hint(arguments.run, arguments.remove)
    else:
        status = client.hint(arguments.run, arguments.text)
    warn(status["warnings"])
    report(status, arguments.json, steering.hints, _then(status))


def focus(client: FullClient, arguments: Namespace) -> None:
    """Build on one candidate and its descendants alone."""
    if bool(arguments.candidate) == arguments.off:
        raise InvalidArgument("Give a run, and then either a candidate or --off.")
    status = client.focus(arguments.run, arguments.candidate)
    warn(status["warnings"])
    report(status, arguments.json, steering.focus, _then(status))


def add(client: FullClient, arguments: Namespace) -> None:
    """Score a file, a folder or a patch of yours as a candidate of a run."""
    _tell_of_wait(client, arguments.run)
    status = client.add(arguments.run, arguments.path)
    name = status["candidate"]
    said = steering.added(client.show(status["run_id"], name))
    _report(status, arguments, said, f"show {status['run_id']} {name}")


def reject(client: FullClient, arguments: Namespace) -> None:
    """Throw out a candidate and its descendants, and choose the result anew."""
    if arguments.undo and arguments.why:
        raise InvalidArgument("--undo takes the reason back too. Leave out --why.")
    _tell_of_wait(client, arguments.run)
    status = client.reject(arguments.run, arguments.candidate, arguments.why, undo=arguments.undo)
    said = steering.rejected(status["candidate"], arguments.undo)
    _report(status, arguments, said, runs.next_step(status))


def _tell_of_wait(client: FullClient, run: str) -> None:
    if client.status(run)["state"] not in ACTIVE_STATES:
        note("The run is at rest, so this waits for any fresh runs. Ctrl-C detaches.")


def _report(status: Json, arguments: Namespace, said: str, then: str | None) -> None:
    report(status, arguments.json, lambda _: f"{said}\n{runs.outcome(status)}", then)


def _then(status: Json) -> str | None:
    """Only new attempts show a hint or a focus at work."""
    is_done = status["state"] == "completed"
    return f"resume {status['run_id']} --budget D" if is_done else runs.next_step(status)
