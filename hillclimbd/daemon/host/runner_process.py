"""Starts one runner process as its user, and kills it with all its descendants."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import structlog
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition, Unavailable
from hillclimb_client.protocol.wording import escaped
from hillclimbd.daemon.host.accounts import Accounts
from hillclimbd.daemon.host.cgroups import Cgroups
from hillclimbd.daemon.host.locks import lock

# Of the daemon's environment, another user's runner gets only what the interpreter needs.
_PASSED = ("LANG", "LC_", "TZ", "PYTHON", "LD_LIBRARY_PATH")
_UMASK = 0o022
# How long killed processes get to exit.
_KILL_S = 10.0
# These limit the rate at which a runner can write to the daemon's log.
_LOG_CHUNK_BYTES, _LOG_PAUSE_S = 1 << 13, 0.1

log = structlog.get_logger()


class RunnerProcess:
    def __init__(self, uid: int, state: Path, accounts: Accounts, cgroups: Cgroups | None) -> None:
        self._uid = uid
        self._state = state
        self._accounts = accounts
        self._cgroups = cgroups
        self._folder = state / "users" / str(uid)
        # None for a runner that has the daemon's own.
        self.groups: tuple[int, ...] | None = None
        # The runner, its launcher and the supervisors share this lock: while any of them lives,
        # even from a daemon that was killed, its verifiers may still be on their cores. It lies
        # outside the user's folder, in which the daemon opens nothing.
        self._alive_lock = self._folder.with_suffix(".lifeline")

    async def start(self, link: socket.socket, patience_s: float) -> None:
        self._folder.parent.mkdir(0o700, exist_ok=True)
        alive_lock = await lock(self._alive_lock, patience_s)
        if alive_lock is None:
            raise Unavailable(
                f"Processes of an earlier runner are still alive. `fuser {self._alive_lock}` lists"
                " them; end them and try again."
            )
        try:
            await self._spawn([link.fileno(), alive_lock])
        finally:
            os.close(alive_lock)
        self.pid = self._process.pid
        if self._cgroups:
            self._cgroups.add_runner(self._uid, self.pid)

    async def relay_log(self) -> None:
        """A runner never holds the daemon's own log, in which its user could forge lines."""
        output = self._process.stderr
        assert output
        with output:
            while True:
                await anyio.wait_readable(output)
                if not (chunk := os.read(output.fileno(), _LOG_CHUNK_BYTES)):
                    return
                text = escaped(chunk.decode(errors="replace"))
                log.warning("runner said", uid=self._uid, text=text)
                await anyio.sleep(_LOG_PAUSE_S)

    async def reap(self, patience_s: float) -> None:
        """Return when no process of the runner's is left. Its link must be closed by now."""
        with open(os.pidfd_open(self.pid), "rb") as exited:  # noqa: ASYNC230
            with anyio.move_on_after(patience_s) as patience:
                await anyio.wait_readable(exited)
            if patience.cancelled_caught:
                await run_sync(_kill_tree, self.pid)
        await run_sync(self._process.wait)
        with suppress(OSError):
            if (alive_lock := await lock(self._alive_lock, _KILL_S)) is not None:
                os.close(alive_lock)
        if self._cgroups:
            self._cgroups.kill_user(self._uid)

    async def _spawn(self, passed: list[int]) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        account, environment = None, dict(os.environ)
        if self._uid != os.getuid():
            account = await run_sync(self._accounts.look_up, self._uid)
            self.groups = account.groups
            os.chown(self._folder, account.uid, account.groups[0])
            kept = {name: text for name, text in environment.items() if name.startswith(_PASSED)}
            environment = kept | account.environment
        command = [sys.executable, "-P", "-m", "hillclimbd.runner", *map(str, passed)]
        try:
            # uvloop cannot change users. Leaving root takes every capability with it.
            self._process = subprocess.Popen(  # noqa: ASYNC220
                [*command, self._state, self._folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env=environment,
                pass_fds=passed,
                start_new_session=True,
                umask=_UMASK,
                user=account.uid if account else None,
                group=account.groups[0] if account else None,
                extra_groups=account.groups if account else None,
            )
        except PermissionError:
            raise FailedPrecondition(
                f"Your account may not run {os.path.realpath(sys.executable)}, the daemon's"  # noqa: ASYNC240
                " interpreter. An administrator has to install hillclimbd where all can read it."
            ) from None


def _kill_tree(pid: int) -> None:
    """The runner goes last: it is a subreaper, so until then nothing can leave its tree."""
    give_up_at = time.monotonic() + _KILL_S
    with suppress(psutil.Error):
        runner = psutil.Process(pid)
        runner.suspend()
        while time.monotonic() < give_up_at and (living := _living_below(runner)):
            for process in living:
                with suppress(psutil.Error):
                    process.kill()
        runner.kill()


def _living_below(runner: psutil.Process) -> list[psutil.Process]:
    living = []
    for process in runner.children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                living.append(process)
    return living
