"""The file that carries the leases of running `exec` commands from one daemon to the next."""

import os
from collections.abc import Iterable
from pathlib import Path

import structlog

from hillclimbd.daemon.scheduler.topology import Core
from hillclimbd.model.base import Model
from hillclimbd.model.settings import Needs

log = structlog.get_logger()


class ExecLease(Model):
    user: str
    purpose: str
    # The process that holds the lease. The other two tell it from a later one with the same pid.
    pid: int
    boot_id: str
    start_ticks: int | None
    needs: Needs
    cores: tuple[Core, ...]
    gpus: tuple[str, ...]


class _File(Model):
    leases: list[ExecLease]


def read_exec_leases(path: Path) -> list[ExecLease]:
    try:
        return _File.model_validate_json(path.read_bytes()).leases
    except FileNotFoundError:
        return []
    except ValueError:
        log.warning("unreadable, and ignored", path=str(path))
        return []


def write_exec_leases(path: Path, leases: Iterable[ExecLease]) -> None:
    """There is no fsync, because no command outlives a crash of the machine."""
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(_File(leases=list(leases)).model_dump_json())
    draft.replace(path)
