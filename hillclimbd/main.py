"""The `hillclimbd` command."""

import argparse
import math
import os
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from hillclimb_client.protocol.argparse_actions import SingleValue
from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.protocol.locations import Home
from hillclimb_client.protocol.version import RELEASE
from hillclimbd.system import fast_startup
from hillclimbd.system.tasks import first_cause

_DESCRIPTORS = 65536
_SERVICE_COMMANDS = {
    "install": "Install the systemd service, enable it and start it.",
    "uninstall": "Stop the systemd service and remove it. Settings and runs stay.",
}


def _report_to_client(arguments: argparse.Namespace, message: str) -> None:
    if arguments.ready_fd is not None:
        with suppress(OSError), open(arguments.ready_fd, "w") as starter:
            starter.write(message)
        arguments.ready_fd = None


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hillclimbd",
        description="Run the scheduler daemon in the foreground. `hillclimb` starts one by itself.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hillclimbd {RELEASE}")
    option = partial(parser.add_argument, action=SingleValue)
    option("--config", metavar="F", help="the machine settings (hillclimbd.yaml)")
    option("--socket", metavar="S", help="where to listen (default: in the state folder)")
    option("--state-dir", metavar="D", help="where to keep the journals")
    option(
        "--idle-exit",
        metavar="SECONDS",
        type=float,
        default=math.inf,
        help="exit after this long with no client, no active run and no exec",
    )
    # A client that starts the daemon reads "ready", or the error, from this descriptor.
    parser.add_argument("--ready-fd", type=int, help=argparse.SUPPRESS)
    parser.set_defaults(command=_serve)
    commands = parser.add_subparsers(metavar="[COMMAND]", help="without one, the daemon runs")
    for name, text in _SERVICE_COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.add_argument("--user", action="store_true", help="your own unit, not the system's")
        command.set_defaults(command=_change_service, action=name)
    arguments = parser.parse_args(argv)
    for name in ("config", "socket", "state_dir", "idle_exit") if "action" in arguments else ():
        if getattr(arguments, name) != parser.get_default(name):
            flag = name.replace("_", "-")
            parser.error(f"--{flag} is for a daemon in the foreground; the unit sets its own")
    return arguments


def _serve(arguments: argparse.Namespace) -> None:
    with fast_startup.loading():
        # A reinstall may take this away just when the first prompt is written.
        import jinja2.sandbox  # noqa: F401

        from hillclimbd.daemon.app import Daemon, Options
        from hillclimbd.system.logs import configure_logging

    if arguments.ready_fd is not None:
        os.set_inheritable(arguments.ready_fd, False)
    configure_logging()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_DESCRIPTORS, hard)), hard))
    home = Home(os.environ)
    options = Options(
        state=Path(arguments.state_dir or home.state).absolute(),
        socket=Path(arguments.socket).absolute() if arguments.socket else None,
        config=Path(arguments.config or home.config).absolute(),
        config_required=bool(arguments.config),
        idle_exit_s=arguments.idle_exit,
        autostarted=arguments.ready_fd is not None,
    )
    on_ready = partial(_report_to_client, arguments, "ready")
    anyio.run(Daemon(options).serve, on_ready, backend_options={"use_uvloop": True})


def _change_service(arguments: argparse.Namespace) -> None:
    from hillclimbd.daemon.host import install  # A running daemon has no use for it.

    service = install.UserService() if arguments.user else install.SystemService()
    print(service.install() if arguments.action == "install" else service.uninstall())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    try:
        arguments.command(arguments)
    except Exception as error:
        cause = first_cause(error)
        if not isinstance(cause, HillclimbError):
            raise
        print(f"{cause.code}: {cause}", file=sys.stderr)
        _report_to_client(arguments, f"{cause.code}: {cause}")
        return 1
    return 0
