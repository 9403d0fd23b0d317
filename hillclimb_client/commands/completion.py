"""Shell completion, by argcomplete, with the names that only the daemon knows."""

import os
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.errors import HillclimbError

Completer = Callable[..., list[str]]


def completion(_client: FullClient, arguments: Namespace) -> None:
    """Print the code that makes a shell complete commands, flags, runs and problems."""
    from argcomplete.shell_integration import shellcode

    print(shellcode(["hillclimb"], shell=arguments.shell))


def answer_the_shell(parser: ArgumentParser) -> None:
    """If a shell asks for completions, give them and exit."""
    if "_ARGCOMPLETE" in os.environ:
        from argcomplete.finders import CompletionFinder

        CompletionFinder()(parser, always_complete_options=False)


def runs(**_: object) -> list[str]:
    with suppress(HillclimbError):
        return ["latest", *(run["run_id"] for run in FullClient(autostart=False).runs())]
    return []


def problems(prefix: str, **_: object) -> list[str]:
    from argcomplete.completers import FilesCompleter

    paths: list[str] = FilesCompleter(["yaml", "yml"])(prefix)
    with suppress(HillclimbError):
        return [*(each["name"] for each in FullClient().problems()), *paths]
    return paths


def files(prefix: str, **_: object) -> list[str]:
    from argcomplete.completers import FilesCompleter

    return list(FilesCompleter()(prefix))


def choices(action: Action, **_: object) -> list[str]:
    """Complete the name of an agent or of a strategy."""
    with suppress(HillclimbError):
        return list(FullClient().choices()[action.const])
    return []


def among(*words: str) -> Completer:
    return lambda **_: list(words)
