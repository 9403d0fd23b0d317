"""The JSON files that carry `exec` leases and users' totals from one daemon to the next."""

import os
from pathlib import Path
from typing import Literal, TypeVar

import structlog

from hillclimbd.daemon.scheduler.topology import Core
from hillclimbd.model.base import Model
from hillclimbd.model.settings import Needs

log = structlog.get_logger()

M = TypeVar("M", bound=Model)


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


class ExecLeaseFile(Model):
    leases: list[ExecLease]


class UsageFile(Model):
    version: Literal[1] = 1
    since: float
    users: dict[str, dict[str, float]]


def read_state(path: Path, model: type[M]) -> M | None:
    """The daemon can start without these files, so an unreadable one is only renamed."""
    try:
        return model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        log.warning("unreadable, and set aside", path=str(path.replace(path.with_suffix(".bad"))))
        return None


def write_state(path: Path, state: Model, sync: bool) -> None:
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        print(state.model_dump_json(), file=file, flush=True)
        if sync:
            os.fsync(file.fileno())
    draft.replace(path)
