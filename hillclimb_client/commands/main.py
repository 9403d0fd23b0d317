"""The entry point: arguments in; output and an exit code out, never a traceback."""

import io
import os
import sys
from collections.abc import Sequence

from hillclimb_client.commands.parser import parse
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.views.text import note

_EXIT_CODES = {"UNAVAILABLE": 3, "RESOURCE_EXHAUSTED": 4}
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        code: int | None = arguments.command(FullClient(), arguments)
    except HillclimbError as error:
        note(f"{error.code}: {error}")
        return _EXIT_CODES.get(error.code, 1)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _BROKEN_PIPE
    except OSError as error:
        unnamed = "the current folder" if isinstance(error, FileNotFoundError) else "the output"
        note(f"FAILED_PRECONDITION: {error.filename or unnamed}: {error.strerror}.")
        _discard_output()
        return 1
    return code or 0


def _discard_output() -> None:
    """Python flushes standard output again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
