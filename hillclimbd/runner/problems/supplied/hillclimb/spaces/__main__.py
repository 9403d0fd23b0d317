"""Describes an interface, or checks a folder against it, inside the problem's runtime."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from .base import InterfaceError, describe_error
from .interface import declared_space, describe_interface, load_interface

_BROKEN_INTERFACE = 2


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m hillclimb.spaces", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    describe = commands.add_parser("describe", help="print the text for an agent's prompt")
    check = commands.add_parser("check", help="print the violations; exit with 1 if there are any")
    for command in describe, check:
        command.add_argument("interface", type=Path, metavar="INTERFACE_PY")
    check.add_argument("folder", type=Path, metavar="FOLDER")
    return parser.parse_args()


def _answer(arguments: argparse.Namespace) -> tuple[list[str], int]:
    module = load_interface(arguments.interface)
    try:
        if arguments.command == "describe":
            return [describe_interface(module)], 0
        output = declared_space(module, "output")
        violations = [] if output is None else output.check(arguments.folder)
        return list(map(str, violations)), 1 if violations else 0
    except Exception as error:  # An interface may bring spaces of its own.
        raise InterfaceError(f"{arguments.interface}: {describe_error(error)}") from error


def _run() -> int:
    arguments = _parse_arguments()
    try:
        # What an interface or a solution prints must not pass for the answer.
        with redirect_stdout(sys.stderr):
            lines, exit_code = _answer(arguments)
    except InterfaceError as error:
        print(error, file=sys.stderr)
        return _BROKEN_INTERFACE
    for line in lines:
        print(line)
    return exit_code


if __name__ == "__main__":
    sys.exit(_run())
