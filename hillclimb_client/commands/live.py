"""The commands that take over the terminal. They load Textual only once they are run."""

import os
import sys
from argparse import Namespace

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.errors import FailedPrecondition


def watch(client: FullClient, arguments: Namespace) -> int | None:
    """Follow your runs, their searches and their candidates on a full screen."""
    _require_terminal("watch", "`hillclimb status` or `hillclimb logs -f`")
    client.start_daemon()
    opened = client.status(arguments.run) if arguments.run else None

    from hillclimb_client.live import app, runs

    return app.run(runs.RunsScreen(opened))


def top(client: FullClient, arguments: Namespace) -> int | None:
    """Follow the machine's cores, slots, queues and shares on a full screen."""
    _require_terminal("top", "`hillclimb ps`")
    client.start_daemon()

    from hillclimb_client.live import app, top

    return app.run(top.TopScreen())


def _require_terminal(command: str, instead: str) -> None:
    streams = sys.stdin, sys.stdout, sys.stderr
    if os.environ.get("TERM") == "dumb" or not all(each and each.isatty() for each in streams):
        raise FailedPrecondition(f"`hillclimb {command}` needs a terminal. Use {instead} instead.")
