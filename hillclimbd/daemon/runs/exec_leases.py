"""The leases of `hillclimb exec`.

Such a lease belongs to the process that asked for it, and ends when that process exits. It does not
depend on a connection and is kept on disk, so a command runs on through a restart of the daemon.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
import psutil
from anyio.abc import TaskGroup

from hillclimb_client.protocol.errors import FailedPrecondition, Unavailable
from hillclimbd.daemon.scheduler.fair_queue import Owner, Request
from hillclimbd.daemon.services import Services
from hillclimbd.daemon.store.state_files import ExecLease, ExecLeaseFile, read_state, write_state
from hillclimbd.model.settings import Needs
from hillclimbd.model.steps import Pinned
from hillclimbd.model.visible_gpus import VARIABLE
from hillclimbd.rpc.link import Emit
from hillclimbd.system.machine_identity import machine_id
from hillclimbd.system.tasks import Signal

# The position of starttime in /proc/PID/stat, counted from the field after the command's name.
_START_TICKS = 19


class Execs:
    def __init__(self, services: Services, path: Path, tasks: TaskGroup, ended: Signal) -> None:
        self._scheduler = services.scheduler
        self._load = services.load
        self._path = path
        self._tasks = tasks
        self._ended = ended
        # By the pid of the holder.
        self.held: dict[int, tuple[ExecLease, Pinned]] = {}

    async def restore(self) -> None:
        """Take over the last daemon's leases. Call this before anything else is queued."""
        stored = read_state(self._path, ExecLeaseFile)
        for lease in stored.leases if stored else ():
            with ExitStack() as holding, suppress(OSError):  # Its holder has exited.
                if (lease.boot_id, lease.start_ticks) != (machine_id(), _start_ticks(lease.pid)):
                    continue
                holding.callback(os.close, exited := os.pidfd_open(lease.pid))
                request = _request(lease.user, lease.needs)
                request.cores, request.gpus = lease.cores, lease.gpus
                ticket = holding.enter_context(self._scheduler.queue(request, lease.purpose))
                self.held[lease.pid] = lease, await ticket.granted()
                self._tasks.start_soon(self._hold, lease.pid, exited, holding.pop_all())

    async def acquire(self, user: str, pid: int, needs: Needs, label: str, emit: Emit) -> Pinned:
        """Wait for a lease, and leave it with the process `pid`."""
        self._check(user, pid, needs)
        if pid in self.held:  # A crash came between the grant and the reply.
            return self.held[pid][1]
        await self._load.measure(needs.cores)
        request, purpose = _request(user, needs), f"exec {label} (pid {pid})"
        with ExitStack() as holding:
            holding.callback(os.close, exited := os.pidfd_open(pid))
            ticket = holding.enter_context(self._scheduler.queue(request, purpose))
            if not ticket.answer:
                awaited, place = self._scheduler.waiting()[ticket]
                await emit({"waits_for": awaited.text, "wait_code": awaited.code, "place": place})
            pinned = await ticket.granted()
            if pid in self.held:
                raise FailedPrecondition("A process holds one exec lease. Ask from another.")
            lease = ExecLease(
                user=user,
                purpose=purpose,
                pid=pid,
                boot_id=machine_id(),
                start_ticks=_start_ticks(pid),
                needs=needs,
                cores=request.cores,
                gpus=request.gpus,
            )
            self._save(lease)
            self.held[pid] = lease, pinned
            self._tasks.start_soon(self._hold, pid, exited, holding.pop_all())
        return pinned

    def with_callers_gpus(self, pid: int, environment: dict[str, str]) -> dict[str, str]:
        """Undo what an exec around `pid` did to `CUDA_VISIBLE_DEVICES`.

        Otherwise work that the command starts would wait for the very GPUs that the command holds.
        """
        if not (outer := self._lease_around(pid)):
            return environment
        lease, pinned = outer
        if pinned.gpus is None or environment.get(VARIABLE) != ",".join(pinned.gpus):
            return environment
        if (visible := lease.needs.visible_gpus) is None:
            return {name: value for name, value in environment.items() if name != VARIABLE}
        return environment | {VARIABLE: ",".join(visible)}

    def _check(self, user: str, pid: int, needs: Needs) -> None:
        self._scheduler.require_possible(user, needs, for_exec=True)
        if pid == 0:
            raise FailedPrecondition(
                "The daemon cannot see your process, so it could not tell when the command ends."
                " Run `hillclimb exec` in the daemon's PID namespace."
            )
        if self._lease_around(pid):
            raise FailedPrecondition(
                "This is already inside a `hillclimb exec`, and could wait forever for the cores"
                " that it holds. Run the command directly, or leave out the outer exec."
            )

    def _lease_around(self, pid: int) -> tuple[ExecLease, Pinned] | None:
        """A holder is a subreaper, so nothing that its command starts leaves its tree."""
        with suppress(psutil.Error):
            while self.held and (pid := psutil.Process(pid).ppid()):
                if pid in self.held:
                    return self.held[pid]
        return None

    async def _hold(self, pid: int, exited: int, holding: ExitStack) -> None:
        """When the daemon stops, this is cancelled and the lease stays on disk."""
        with holding:
            await anyio.wait_readable(exited)
        del self.held[pid]
        with suppress(Unavailable):  # The next daemon skips a lease whose holder is gone.
            self._save()
        self._ended.fire()

    def _save(self, *new: ExecLease) -> None:
        leases = [*(lease for lease, _ in self.held.values()), *new]
        try:
            # No command outlives a crash of the machine, so this needs no fsync.
            write_state(self._path, ExecLeaseFile(leases=leases), sync=False)
        except OSError as error:
            raise Unavailable(
                f"Cannot record the lease in {self._path}: {error.strerror}. Fix that first."
            ) from None


def _request(user: str, needs: Needs) -> Request:
    # All of a user's execs are one share, so that many cannot crowd out a run. Within it, those
    # that need a GPU queue apart, or the others would wait behind them while cores are free.
    owner = Owner(user, "exec", "gpu" if needs.gpus else "exec")
    return Request("lease", owner, needs, for_exec=True)


def _start_ticks(pid: int) -> int | None:
    """Return None if the process is gone, or /proc is mounted to hide it."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[_START_TICKS])
    return None
