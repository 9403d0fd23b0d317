"""The errors that cross the socket. Each message names the cause and what to do."""


class HillclimbError(Exception):
    """Base of every error. `code` is the name that the command line prints."""

    code = "INTERNAL"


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
    """The request is sound, but not in the present state of things."""

    code = "FAILED_PRECONDITION"


class ResourceExhausted(HillclimbError):
    """A limit of the machine is reached."""

    code = "RESOURCE_EXHAUSTED"


class Unavailable(HillclimbError):
    """No daemon answers, or it cannot use its disk or the caller's runner."""

    code = "UNAVAILABLE"


def error_from(code: str, message: str) -> HillclimbError:
    for kind in HillclimbError.__subclasses__():
        if kind.code == code:
            return kind(message)
    return HillclimbError(message)
