"""The file that carries each user's totals from one daemon to the next."""

import os
from pathlib import Path
from typing import Literal

import structlog

from hillclimbd.model.base import Model

log = structlog.get_logger()


class Usage(Model):
    version: Literal[1] = 1
    since: float
    users: dict[str, dict[str, float]]


def read_usage(path: Path) -> Usage | None:
    """The totals decide nothing, so a file that is of no use is set aside and counting restarts."""
    try:
        return Usage.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        log.warning("unreadable, and set aside", path=str(path.replace(path.with_suffix(".bad"))))
        return None


def write_usage(path: Path, usage: Usage) -> None:
    draft = path.with_suffix(".new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(usage.model_dump_json())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        log.warning("cannot keep the users' totals", error=str(error))
