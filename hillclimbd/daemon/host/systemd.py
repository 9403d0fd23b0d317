"""The daemon's side of a systemd unit. See sd_notify(3) and sd_listen_fds(3)."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.daemon.host.accounts import user_name

_FIRST_PASSED_DESCRIPTOR = 3
_LINGERING = Path("/var/lib/systemd/linger")


class SystemdNotifier:
    """Outside a unit, this has no socket and does nothing."""

    def __init__(self) -> None:
        """Takes systemd's variables out of the environment, so that no child inherits them."""
        take, own = os.environ.pop, str(os.getpid())
        address = take("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        interval_us, watched = take("WATCHDOG_USEC", ""), take("WATCHDOG_PID", own)
        self._watchdog_s = int(interval_us) / 1e6 if interval_us and watched == own else 0
        passed, receiver = take("LISTEN_FDS", "0"), take("LISTEN_PID", "")
        self._passed = int(passed) if receiver == own else 0

    def listener(self) -> socket.socket | None:
        if not self._passed:
            return None
        listener = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
        listener.set_inheritable(False)
        is_path = listener.family == socket.AF_UNIX and isinstance(listener.getsockname(), str)
        if self._passed > 1 or not is_path or listener.type != socket.SOCK_STREAM:
            raise FailedPrecondition("The socket unit must have one ListenStream=, with a path.")
        return listener

    def notify(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)

    async def feed_watchdog(self) -> None:
        """This runs on the event loop, so a loop that is stuck gets the daemon restarted."""
        while self._watchdog_s:
            self.notify("WATCHDOG=1")
            await anyio.sleep(self._watchdog_s / 4)


def lingers() -> bool:
    return os.path.exists(_LINGERING / user_name(os.getuid()))


def logout_warnings() -> list[str]:
    """A user's own service manager, which sets MANAGERPID, ends at logout unless it lingers."""
    if "MANAGERPID" not in os.environ or lingers():
        return []
    return [
        "The daemon runs under your systemd user manager, which stops at logout, and its runs"
        f" with it. To keep them going: loginctl enable-linger {user_name(os.getuid())}"
    ]
