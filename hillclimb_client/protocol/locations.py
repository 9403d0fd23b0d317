"""The paths of a daemon's socket, settings and state, and of a project."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

SYSTEM_SOCKET = "/run/hillclimb/hillclimbd.sock"
PROJECT_FILE = "hillclimb.yaml"

# The kernel's limit on the length of a socket's address.
_MAX_ADDRESS_BYTES = 107


def xdg_folder(variable: str, default: str, environment: Mapping[str, str]) -> str:
    """Return our folder below an XDG base folder. The standard says to ignore relative ones."""
    base = environment.get(variable, "")
    if not os.path.isabs(base):
        base = os.path.join(environment.get("HOME") or os.path.expanduser("~"), default)
    return os.path.join(base, "hillclimb")


class Home:
    """The files of a personal daemon."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        if home := environment.get("HILLCLIMB_HOME"):
            self.state = settings = os.path.abspath(home)
        else:
            self.state = xdg_folder("XDG_STATE_HOME", ".local/state", environment)
            settings = xdg_folder("XDG_CONFIG_HOME", ".config", environment)
        self.config = os.path.join(settings, "hillclimbd.yaml")
        # Not in XDG_RUNTIME_DIR, which cron lacks and a logout removes while runs go on.
        self.socket = socket_in(self.state)
        self.log = os.path.join(self.state, "hillclimbd.log")


def find_project(folder: str, environment: Mapping[str, str]) -> str:
    """Return the folder whose settings, problems and runs apply to a command run in `folder`."""
    if named := environment.get("HILLCLIMB_DIR"):
        return os.path.normpath(os.path.join(folder, named))
    places = folder, os.path.join(folder, "hillclimb")
    return next((p for p in places if os.path.isfile(os.path.join(p, PROJECT_FILE))), folder)


def socket_in(state_folder: str) -> str:
    return os.path.join(state_folder, "hillclimbd.sock")


def find_daemon(environment: Mapping[str, str]) -> tuple[str, Home | None]:
    """Return the socket to use, and the home of the daemon if it is ours to start."""
    if socket := environment.get("HILLCLIMB_SOCKET"):
        return socket, None
    if not environment.get("HILLCLIMB_HOME") and _exists(SYSTEM_SOCKET):
        return SYSTEM_SOCKET, None
    home = Home(environment)
    return home.socket, home


def _exists(path: str) -> bool:
    try:
        os.stat(path)
    except PermissionError:
        return True  # Being shut out of the system daemon is no reason to start a second one.
    except OSError:
        return False
    return True


@contextmanager
def socket_address(path: str) -> Iterator[str]:
    """Yield an address for `path` that is short enough to bind or connect to."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield path
        return
    folder, name = os.path.split(path)
    descriptor = os.open(folder or ".", os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def functions_folder(environment: Mapping[str, str]) -> str:
    """Where `Client.climb` keeps its problems."""
    return f"{xdg_folder('XDG_DATA_HOME', '.local/share', environment)}/functions"
