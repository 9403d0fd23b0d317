"""Saying what the sandbox denied a step, and which setting would allow it."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import psutil

from hillclimbd.model.run import RunContext
from hillclimbd.runner.sandbox import output, path_access
from hillclimbd.runner.sandbox.messages import Denial, Launch, Report
from hillclimbd.runner.workspace.run_folder import View

_MOST_EXPLAINED = 5
_MAX_PATH_CHARACTERS = 300
# Python, pytest, fontconfig, Cargo and Go try to write these, and do as well without.
_OPTIONAL = re.compile(
    r"/(__pycache__|\.pytest_cache|pytest-cache-files-\w+|cache/fontconfig)(/|$)"
    r"|/\.cargo(/\.(package|global)-cache[\w-]*)?$|/go(/pkg/mod/cache/lock)?$"
)
_READ_ERROR = re.compile(r"permission denied|no such file|not found|EACCES|ENOENT", re.IGNORECASE)
_READ_ONLY_ERROR = re.compile("read-only file system|EROFS", re.IGNORECASE)
_PATH = re.compile(r"""(?<=['"‘])/[^'"’\n\0]+|(?<![\w'"‘.])/[^\s'":,()\0]+""")  # noqa: RUF001
_HAND_OVER = "Hand files to the scorer in the working folder."
_ALLOW_NETWORK = "To allow it, put `allow_internet_during_solution: true` in problem.yaml."
_ALLOW_NETWORK_IN_A_REPOSITORY = "Download in --setup, or allow it with --set allow_network=true."
_OF_THE_CHECKOUT = "That is your checkout, and not the copy that is measured. Use a relative path."


def explain(launch: Launch, report: Report, context: RunContext, printed: str) -> list[str]:
    """Reads are not monitored, as that would slow every import. They show in what it `printed`."""
    denials = (each for each in report["denials"] if each[0] != "probe" or report["exit_code"])
    if not launch.rules:
        return []
    hidden = launch.rules["hidden"]
    said = [_explain(denial, context, hidden) for denial in denials]
    unmonitored = _paths_in(printed, _READ_ONLY_ERROR)
    said += (_explain(("write", path), context, hidden) for path in unmonitored)
    said += (
        (f"The sandbox threw away {_shown(path)} when the solution ended.", _HAND_OVER)
        for path in _paths_in(printed, _READ_ERROR)
        if path in launch.absent
    )
    said += (_explain_read(path, context) for path in _hidden_paths(printed, launch))
    # One for each remedy, because a build may try a thousand files in one folder.
    by_remedy = {each[1]: " ".join(each) for each in reversed(said) if each}
    first = list(reversed(by_remedy.values()))[:_MOST_EXPLAINED]
    return [output.redact(each.encode(), launch.secrets).decode() for each in first]


def _explain(denial: Denial, context: RunContext, hidden: list[str]) -> tuple[str, str] | None:
    """Return what was denied and the remedy, or None for what would have failed in a shell too."""
    allow_network = _ALLOW_NETWORK_IN_A_REPOSITORY if context.problem.repository else _ALLOW_NETWORK
    match denial:
        case "network" | "probe", target:
            what = f"connecting to {target}" if target else "opening a network socket"
            return f"The sandbox denied {what}.", allow_network
        case "loopback", port if _has_listener(int(port)):
            return f"The sandbox denied connecting to port {port} of this machine.", allow_network
        case "socket", name if name.startswith("@"):
            return f"The sandbox denied connecting to {_shown(name)}.", _allow("sandbox", "off")
        case "socket", path if os.access(path, os.W_OK):
            return f"The sandbox denied connecting to {_shown(path)}.", _allow(
                "sandbox.write", path
            )
        case "discarded", path:
            remedy = f"To keep it, make it first and add {_flag('sandbox.write', path)}."
            return f"The sandbox threw away what was written to {_shown(path)}.", remedy
        case "write", path if not _OPTIONAL.search(path):
            return _explain_write(path, context, hidden)
    return None


def _explain_write(path: str, context: RunContext, hidden: list[str]) -> tuple[str, str] | None:
    what = f"The sandbox denied writing {_shown(path)}."
    if Path(path).is_relative_to(path_access.real(os.path.dirname(context.folder))):
        return what, (
            "A run's files, such as its copy of the problem, are read-only unless you add"
            f" {_flag('sandbox', 'off')}: write in the working folder instead."
        )
    if _is_in_checkout(path, context):
        return what, _OF_THE_CHECKOUT
    place = path if os.path.lexists(path) else os.path.dirname(path)
    if not os.access(place, os.W_OK):
        return None
    if any(each.startswith(f"{place}/") for each in hidden):  # That would open those too.
        return what, f"To allow it, make it first and add {_flag('sandbox.write', path)}."
    return what, _allow("sandbox.write", place)


def _explain_read(path: str, context: RunContext) -> tuple[str, str]:
    what = f"The sandbox denied reading {_shown(path)}."
    if path_access.nearest(path, View(True, True).shown(context.problem)):
        keeper = (
            "--holdout-bench"
            if context.problem.repository
            else "`private` or `holdout_inputs` in problem.yaml"
        )
        return what, f"{keeper} keeps it from this step."
    return what, _OF_THE_CHECKOUT if _is_in_checkout(path, context) else _allow(
        "sandbox.read", path
    )


def _is_in_checkout(path: str, context: RunContext) -> bool:
    repository = context.problem.repository
    return bool(repository and Path(path).is_relative_to(repository.top))


def _hidden_paths(printed: str, launch: Launch) -> Iterator[str]:
    named = (path for path in _paths_in(printed, _READ_ERROR) if path not in launch.absent)
    if launch.rules and (present := [path for path in named if os.access(path, os.R_OK)]):
        layout = path_access.resolve(launch.rules)
        yield from (path for path in map(path_access.real, present) if layout.of(path) == "hidden")


def _paths_in(printed: str, error: re.Pattern[str]) -> list[str]:
    lines = filter(error.search, printed.splitlines())
    return list(dict.fromkeys(path for line in lines for path in _PATH.findall(line)))


def _has_listener(port: int) -> bool:
    listening = (each for each in psutil.net_connections() if each.status in ("LISTEN", "NONE"))
    return any(each.laddr and each.laddr.port == port for each in listening)


def _allow(setting: str, value: str) -> str:
    return f"To allow it, add {_flag(setting, value)}."


def _flag(setting: str, value: str) -> str:
    return f"--set {shlex.quote(f'{setting}={_shown(value)}')}"


def _shown(path: str) -> str:
    """The step chose the name, so it may hold anything."""
    return "".join(each if each.isprintable() else "?" for each in path[:_MAX_PATH_CHARACTERS])
