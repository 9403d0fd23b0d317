"""The one log format of the daemon and its runners."""

import os
from contextlib import suppress

import structlog


class _StandardError:
    """A full disk or a closed terminal costs the line, and not the work that it is about."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    warning = error = exception = info


def configure_logging() -> None:
    """Write logfmt lines to standard error. Tracebacks omit locals, which may hold credentials."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        logger_factory=_StandardError,
        cache_logger_on_first_use=True,
    )
