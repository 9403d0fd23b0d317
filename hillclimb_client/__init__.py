"""The client of hillclimbd. These names are public; the modules below are not."""

from hillclimb_client.client import Client
from hillclimb_client.protocol.errors import (
    FailedPrecondition,
    HillclimbError,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
)
from hillclimb_client.protocol.replies import (
    Best,
    Comparison,
    Event,
    Ratio,
    Record,
    SearchStatus,
    Spent,
    Started,
    State,
    Status,
    Verdict,
    Verification,
)

__all__ = [
    "Best",
    "Client",
    "Comparison",
    "Event",
    "FailedPrecondition",
    "HillclimbError",
    "InvalidArgument",
    "NotFound",
    "PermissionDenied",
    "Ratio",
    "Record",
    "ResourceExhausted",
    "SearchStatus",
    "Spent",
    "Started",
    "State",
    "Status",
    "Unavailable",
    "Verdict",
    "Verification",
]
