"""The commands that show a run's change and apply it."""

import os
import shlex
import sys
from argparse import Namespace

from hillclimb_client.commands.inspect_runs import run_and_candidates
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import count
from hillclimb_client.views import verdicts
from hillclimb_client.views.text import note, report, say, warn


def diff(client: FullClient, arguments: Namespace) -> None:
    """Print the result against the start, a candidate against its parent, or two candidates."""
    run, *candidates = run_and_candidates(arguments, arguments.a, arguments.b)
    found = client.diff(run, *candidates)
    if arguments.json:
        report(found, True, str)
        return
    if not candidates:
        status = client.status(found["run_id"])
        about = f"Run {status['run_id']}, on {status['repository'] or status['problem']}"
        note(": ".join(filter(None, [about, verdicts.verdict(status)])))
    if not found["diff"]:
        note(f"{found['a']} and {found['b']} do not differ.")
    elif sys.stdout.isatty():
        say(found["diff"], end="")
    else:  # Byte for byte, so that it can be applied.
        sys.stdout.buffer.write(os.fsencode(found["diff"]))
        sys.stdout.flush()


def apply(client: FullClient, arguments: Namespace) -> None:
    """Commit a run's change to its repository, on a new branch."""
    run, *candidate = run_and_candidates(arguments, arguments.candidate)
    options = {key: getattr(arguments, key) for key in ("branch", "here", "force")}
    applied = client.apply(run, *candidate, **options)
    warn(applied["warnings"])
    report(applied, arguments.json, _applied)


def _applied(applied: Json) -> str:
    files = count(len(applied["files"]), "file")
    if not applied["branch"]:
        return f"Changed {files} in the working tree of {applied['repository']}.\nNext: git diff"
    return (
        f"Made the branch {applied['branch']} in {applied['repository']}.\n"
        f"Its one commit changes {files}.\n"
        f"Next: git merge {shlex.quote(applied['branch'])}"
    )
