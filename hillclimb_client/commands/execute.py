"""The command that runs a program of the caller's on leased cores."""

import os
import signal
import sys
from argparse import Namespace
from contextlib import suppress

from hillclimb_client.execution import execute, plan
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.exec_channel import forward_signals
from hillclimb_client.views.text import note

_NOT_RUNNABLE, _NOT_FOUND, _SIGNALLED = 126, 127, 128


def run(_client: FullClient, arguments: Namespace) -> int:
    """Run any command on leased cores, in its fair turn."""
    try:
        spec = plan(arguments.argv, None, os.environ)
        spec = spec._replace(cpus=arguments.cpus, gpus=arguments.gpus, memory=arguments.memory)
        _undo_locale_coercion(spec.environment)
        exit_code = execute(spec, (None, None, None), _tell, forward_signals)
    except OSError as error:
        if error.filename != arguments.argv[0]:
            raise
        _tell(f"{error.filename}: {error.strerror}.")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
    except KeyboardInterrupt:
        exit_code = -signal.SIGINT
    if exit_code == -signal.SIGINT:
        # A shell shows 130 either way, but leaves a loop only if its child died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        signal.raise_signal(signal.SIGINT)
    return exit_code if exit_code >= 0 else _SIGNALLED - exit_code


def _tell(text: str) -> None:
    if sys.stderr:  # Without one, `print` would use the command's standard output.
        with suppress(OSError):
            note(f"hillclimb exec: {text}")


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    """In the C locale, Python has put an LC_CTYPE of its own into the environment."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        original = dict(os.fsdecode(each).partition("=")[::2] for each in file.read().split(b"\0"))
        environment.pop("LC_CTYPE", None)
        if "LC_CTYPE" in original:
            environment["LC_CTYPE"] = original["LC_CTYPE"]
