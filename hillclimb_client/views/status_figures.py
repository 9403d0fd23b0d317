"""Values that several views derive from a run's status."""

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.objective import Objective


def objective(status: Json) -> Objective:
    return Objective(status["higher_is_better"])


def adjusted_score(judged: Json) -> float | None:
    """Return a judged trial's score in the form that is comparable with other trials' scores."""
    challenge = judged.get("challenge")
    found: float | None = challenge["adjusted_score"] if challenge else judged["score"]
    return None if judged["score"] is None else found


def leading_search(status: Json) -> Json:
    """Return the search that holds the run's result, which it must have."""
    searches: list[Json] = status["searches"]
    return next(each for each in searches if each["search"] == status["best"]["search"])


def baseline_score(search: Json) -> float | None:
    """Return the baseline's score to show beside the result. If noisy, it must be a fresh one."""
    for each in search["confirmation"]["finalists"] if search["confirmation"] else ():
        if (each["candidate"], each["trial"]) == ("c000", 0):
            fresh: float | None = each["score"]
            return fresh
    return None if search["best"].get("noisy") else search["baseline"]["first_score"]


def advanced(status: Json, age_s: float) -> Json:
    """Advance a running run's elapsed time by the age of its status."""
    since = max(age_s, 0) if status["state"] == "running" else 0
    return {**status, "elapsed_s": status["elapsed_s"] + since}
