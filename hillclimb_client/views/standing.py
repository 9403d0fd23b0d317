"""What several views work out from a run's status."""

from hillclimb_client.connection import Json


def sign(status: Json) -> int:
    """A score times this is higher when it is better."""
    return 1 if status["higher_is_better"] else -1


def direction(status: Json) -> str:
    return "higher" if status["higher_is_better"] else "lower"


def gain(confirmation: Json) -> str:
    """Say what the fresh seeds show of the gain over the baseline."""
    nothing = "none that stands out from the noise"
    if found := confirmation["gain"]:
        interval = f"{found['mean']:.4g} (95% interval {found['low']:.4g} to {found['high']:.4g})"
        if confirmation["gain_is_real"]:
            return interval
        return f"{'none; it is behind the baseline' if found['high'] < 0 else nothing}: {interval}"
    if confirmation["winner"] is None:
        return "none: every finalist failed on a fresh seed, so the best score is unconfirmed"
    if (confirmation["winner"], confirmation["trial"]) == ("c000", 0):
        return nothing
    return "unknown, as the baseline has no score"


def aged(status: Json, age_s: float) -> Json:
    """The clock of a running run goes on between two statuses."""
    since = max(age_s, 0) if status["state"] == "running" else 0
    return {**status, "elapsed_s": status["elapsed_s"] + since}
