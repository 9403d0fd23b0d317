"""Creates the daemon's socket file, and removes it on exit."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.locations import socket_address


@contextmanager
def listening(path: Path, shared: bool) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            for folder in reversed([each for each in path.parents if not each.exists()]):
                folder.mkdir()
                folder.chmod(0o755 if shared else 0o700)
            with socket_address(str(path)) as address:
                _clear_stale(path, address)
                listener.bind(address)
            # Nobody can connect before `listen`, so the umask opens no window. A shared socket is
            # open to all, so that the daemon can refuse a user with an explanation.
            path.chmod(0o666 if shared else 0o600)
        except OSError as error:
            raise FailedPrecondition(
                f"Cannot listen on {path}: {error.strerror}. Choose another with --socket."
            ) from None
        listener.listen(socket.SOMAXCONN)
        ours = path.stat()
        try:
            yield listener
        finally:
            with suppress(OSError):  # Its folder may have been removed, and made anew by another.
                if os.path.samestat(ours, path.stat()):
                    path.unlink()


def _clear_stale(path: Path, address: str) -> None:
    """Remove a socket that a killed daemon left, and nothing else."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
            probe.connect(address)
            return
        path.unlink()
