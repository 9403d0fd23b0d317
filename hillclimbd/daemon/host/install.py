"""Installing and removing the systemd units."""

import os
import stat
import subprocess
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import hillclimbd
from hillclimb_client.protocol.base_client import stop_daemon
from hillclimb_client.protocol.connection import NoDaemon
from hillclimb_client.protocol.errors import FailedPrecondition, PermissionDenied
from hillclimb_client.protocol.locations import SYSTEM_SOCKET, Home, xdg_folder
from hillclimbd.daemon.host.config import read_machine
from hillclimbd.daemon.host.systemd import lingers

_PACKAGE = Path(hillclimbd.__file__).parent
# A wheel has them inside the package, and a checkout beside it.
_SOURCES = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "systemd"
_UNITS = ("hillclimbd.socket", "hillclimbd.service")
_MODULES = {"hillclimbd": "hillclimbd", "hillclimb": "hillclimb_client"}
_STOPS_AT_LOGOUT = (
    "It stops when you log out. To keep it, and start it at boot: loginctl enable-linger"
)


class Service(ABC):
    systemctl: tuple[str, ...]
    sources: Path
    units: Path
    config: Path
    state: Path
    socket: str
    next_steps: str

    @abstractmethod
    def _prepare(self) -> dict[str, str]:
        """Do what must precede the units, and return what to replace in their text."""

    def install(self) -> str:
        """Run again after an upgrade, it restarts the daemon once its agent calls have finished."""
        with self._explained():
            read_machine(self.config, required=False)
            replacements = self._prepare() | {
                f"/usr/bin/env {command} ": f'"{_escaped(sys.executable)}" -I -m {module} '
                for command, module in _MODULES.items()
            }
            for name in _UNITS:
                text = (self.sources / name).read_text()
                for old, new in replacements.items():
                    text = text.replace(old, new)
                _write(self.units / name, text)
            _run(*self.systemctl, "daemon-reload")
            with suppress(NoDaemon):
                print("Waiting for the daemon's agent calls, if any, to finish.", file=sys.stderr)
                stop_daemon(self.socket, drain=True)
            _run(*self.systemctl, "enable", "--now", *_UNITS)
        return f"hillclimbd runs, with the settings in {self.config}.\n{self.next_steps}"

    def uninstall(self) -> str:
        with self._explained():
            if not (self.units / _UNITS[-1]).exists():
                return f"Nothing to remove: {self.units} has no unit of hillclimbd."
            _run(*self.systemctl, "disable", "--now", *_UNITS)
            for name in _UNITS:
                (self.units / name).unlink(missing_ok=True)
            self._remove_extras()
            _run(*self.systemctl, "daemon-reload")
        return f"Removed the service. {self.config} and the journals in {self.state} stay."

    def _remove_extras(self) -> None:  # noqa: B027
        """Remove what `_prepare` installed."""

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if not os.path.isdir("/run/systemd/system"):
            raise FailedPrecondition(
                "systemd does not manage this machine. Run `hillclimbd` under what does."
            )
        try:
            yield
        except PermissionError as error:
            raise PermissionDenied(
                f"{error.filename}: {error.strerror}. Run this as root, or add --user."
            ) from None
        except OSError as error:
            raise FailedPrecondition(f"{error.filename}: {error.strerror}. Fix that.") from None


class SystemService(Service):
    systemctl = ("systemctl",)
    sources = _SOURCES
    units = Path("/etc/systemd/system")
    config = Path("/etc/hillclimb/hillclimbd.yaml")
    state = Path("/var/lib/hillclimb")
    socket = SYSTEM_SOCKET
    next_steps = "To let a colleague use it: usermod -aG hillclimb NAME"
    _sysusers = Path("/etc/sysusers.d/hillclimbd.conf")
    _command = Path("/usr/local/bin/hillclimb")
    _own_command = Path(sysconfig.get_path("scripts"), "hillclimb")

    def __init__(self) -> None:
        if os.getuid() != 0:
            raise PermissionDenied("The system service takes root. Use sudo, or add --user.")

    def _prepare(self) -> dict[str, str]:
        for path in sys.executable, *map(sysconfig.get_path, ("stdlib", "purelib")), str(_PACKAGE):
            _require_fit_for_root(Path(path))
        _write(self._sysusers, (self.sources / "hillclimbd.sysusers").read_text())
        _run("systemd-sysusers", str(self._sysusers))
        if not self.config.exists():
            _write(self.config, "access:\n  group: hillclimb\n  admins: []\n")
        if not os.path.lexists(self._command):
            self._command.symlink_to(self._own_command)
        return {}

    def _remove_extras(self) -> None:
        self._sysusers.unlink(missing_ok=True)
        if self._command.is_symlink() and self._command.readlink() == self._own_command:
            self._command.unlink()


class UserService(Service):
    systemctl = ("systemctl", "--user")
    sources = _SOURCES / "user"

    def __init__(self) -> None:
        home = Home({k: v for k, v in os.environ.items() if k != "HILLCLIMB_HOME"})
        self.config, self.state = Path(home.config), Path(home.state)
        base = Path(xdg_folder("XDG_CONFIG_HOME", ".config", os.environ)).parent
        self.units = base / "systemd/user"
        self.socket = home.socket
        self.next_steps = "Next: hillclimb doctor" if lingers() else _STOPS_AT_LOGOUT

    def _prepare(self) -> dict[str, str]:
        if os.path.exists(SYSTEM_SOCKET):
            raise FailedPrecondition(
                "This machine has the system service, which `hillclimb` uses before any other."
                " Ask an administrator for access to it."
            )
        if not self.config.exists():
            _write(self.config, "# Machine settings. `hillclimb daemon reload` applies a change.\n")
        return {
            "%h/.local/state/hillclimb": _escaped(str(self.state)),
            "%h/.config/hillclimb": _escaped(str(self.config.parent)),
        }


def _require_fit_for_root(path: Path) -> None:
    """Root runs this code, and so does every user."""
    for each in {path, *path.parents, path.resolve(), *path.resolve().parents}:
        found = each.stat()
        open_to_others = found.st_mode & stat.S_IWOTH or (
            found.st_mode & stat.S_IWGRP and found.st_gid
        )
        if found.st_uid != 0 or open_to_others:
            fault = "can be changed by other users than root"
        elif not found.st_mode & stat.S_IXOTH:
            fault = "is closed to other users"
        else:
            continue
        raise FailedPrecondition(
            f"This installation cannot be the system service, as {each} {fault}. As root, with"
            " umask 022, install it in a venv such as /opt/hillclimbd, made by the system's Python."
        )


def _escaped(path: str) -> str:
    if any(character in path for character in '"\\$\n'):
        raise FailedPrecondition(f"A unit cannot name {path!r}. Use a path with plain characters.")
    return path.replace("%", "%%")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o644)


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise FailedPrecondition(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
