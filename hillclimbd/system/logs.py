"""The one log format of the daemon and its runners."""

import os
from contextlib import suppress
from functools import partialmethod

import structlog
from structlog.typing import Processor


class _StandardError:
    """Drops a line that cannot be written, so that a full disk does not fail the caller."""

    def __init__(self, to_journald: bool) -> None:
        self._to_journald = to_journald

    def _write(self, priority: int, line: str) -> None:
        prefix = f"<{priority}>" if self._to_journald else ""
        with suppress(OSError):
            os.write(2, f"{prefix}{line}\n".encode(errors="replace"))

    info = partialmethod(_write, 6)
    warning = partialmethod(_write, 4)
    error = exception = partialmethod(_write, 3)


def configure_logging() -> None:
    """Write logfmt lines to standard error. Tracebacks omit locals, which may hold credentials."""
    to_journald = False
    with suppress(OSError):
        stream = os.fstat(2)
        to_journald = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    # journald has the time already.
    stamps: list[Processor] = [] if to_journald else [structlog.processors.TimeStamper(fmt="iso")]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            *stamps,
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(
                key_order=["timestamp", "level", "event"], drop_missing=True
            ),
        ],
        logger_factory=lambda: _StandardError(to_journald),
        cache_logger_on_first_use=True,
    )
