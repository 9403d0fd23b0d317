"""The client of hillclimbd. These names are public; the modules below are not."""

from hillclimb_client.client import Client
from hillclimb_client.errors import (
    FailedPrecondition,
    HillclimbError,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
)
from hillclimb_client.replies import (
    Best,
    Event,
    SearchStatus,
    Spent,
    Started,
    State,
    Status,
    Verification,
)

__all__ = [
    "Best",
    "Client",
    "Event",
    "FailedPrecondition",
    "HillclimbError",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "ResourceExhausted",
    "SearchStatus",
    "Spent",
    "Started",
    "State",
    "Status",
    "Unavailable",
    "Verification",
]
