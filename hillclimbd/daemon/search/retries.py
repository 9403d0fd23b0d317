"""Whether to repair, retry or abandon a candidate after an agent's own failure."""

from collections import Counter

from hillclimbd.model.outcomes import Failure
from hillclimbd.model.search.candidate import Candidate

# How often a candidate's calls may fail in one way before it is given up. Otherwise once.
_ALLOWED: dict[Failure | None, int] = {"bad_edit": 2, "empty_reply": 2}


def reason_to_give_up(candidate: Candidate) -> str | None:
    failures = Counter(call.failure for call in candidate.own_failures)
    if any(count >= _ALLOWED.get(kind, 1) for kind, count in failures.items()):
        return candidate.own_failures[-1].error
    return None


def fault_to_repair(candidate: Candidate) -> str | None:
    """Return what was wrong with the edit that is to go back to its model, if any."""
    return next((c.error for c in candidate.own_failures if c.failure == "bad_edit"), None)
