"""The errors that cross the socket. Each message names the cause and what to do."""


class HillclimbError(Exception):
    """Base of every error. `code` is the name that the command line prints."""

    code = "INTERNAL"

    def __init__(self, *args: object, reason_code: str | None = None) -> None:
        """`reason_code` tells apart causes that share a `code`. Unlike the text, it is stable."""
        super().__init__(*args)
        self.reason_code = reason_code


class InvalidArgument(HillclimbError):
    """A flag, a setting or a file is wrong."""

    code = "INVALID_ARGUMENT"


class NotFound(HillclimbError):
    """No such problem, run or candidate."""

    code = "NOT_FOUND"


class PermissionDenied(HillclimbError):
    """The caller may not do this."""

    code = "PERMISSION_DENIED"


class FailedPrecondition(HillclimbError):
    """The request is valid, but the current state does not allow it."""

    code = "FAILED_PRECONDITION"


class ResourceExhausted(HillclimbError):
    """A limit of the machine is reached."""

    code = "RESOURCE_EXHAUSTED"


class Unavailable(HillclimbError):
    """No daemon answers, or it cannot use its disk or the caller's runner."""

    code = "UNAVAILABLE"


def error_from(code: str, message: str, reason_code: object = None) -> HillclimbError:
    kind = next((k for k in HillclimbError.__subclasses__() if k.code == code), HillclimbError)
    return kind(message, reason_code=reason_code if isinstance(reason_code, str) else None)
