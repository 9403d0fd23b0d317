"""The one log format of the daemon and its runners."""

import sys

import structlog


def configure_logging() -> None:
    """Write logfmt lines to standard error. Tracebacks omit locals, which may hold credentials."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
