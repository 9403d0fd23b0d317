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
    Applied,
    Best,
    Comparison,
    Diff,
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
    "Applied",
    "Best",
    "Client",
    "Comparison",
    "Diff",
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
