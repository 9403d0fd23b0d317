"""Verdicts, challenges and comparisons as text."""

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.ratios import change
from hillclimb_client.protocol.wording import count
from hillclimb_client.views.status_figures import leading_search, objective
from hillclimb_client.views.text import table

METHODS = {"back_to_back": "back to back", "together": "run together on one core"}


def verdict(run: Json) -> str | None:
    """Return None while a run may yet get one, or has no result."""
    said = _verdict(run)
    return f"{said}; {doubt}" if said and (doubt := suspicion(run["best"])) else said


def suspicion(judged: Json) -> str:
    reasons = judged.get("suspicious")
    return f"suspicious: {', '.join(reasons)}" if reasons else ""


def _verdict(run: Json) -> str | None:
    if not (run["best"] and run.get("verdict")):
        halted = run["best"] and run["state"] in ("stopped", "paused", "failed")
        return "none: a run gets it when it completes" if halted else None
    search, label = leading_search(run), run["verdict"].replace("_", " ")
    baseline, confirmation = search["baseline"]["first_score"], search["confirmation"]
    pairs = f", over {count(confirmation['seeds'], 'fresh pair')}" if confirmation else ""
    if (run["best"]["candidate"], run["best"]["trial"]) == ("c000", 0):
        return f"{label}: nothing was shown to beat the baseline"
    if baseline is None:
        return f"{label}: the baseline has no score to compare with"
    if search["baseline"].get("missed"):
        label += ": it keeps to the limits, unlike the baseline"
        if not run["ratio"]:
            return str(label)
    if run["ratio"]:
        found = "".join(change(run["ratio"], run["metric"], objective(run), baseline))
        cut_short = "; there was no time for more" if run["verdict"] == "unconfirmed" else ""
        joint = ", and is" if search["baseline"].get("missed") else ":"
        return f"{label}{joint} {found}{pairs}{cut_short}"
    if run["verdict"] == "unconfirmed":
        return f"{label}: the result has had too few pairs with the baseline"
    if gain := confirmation and confirmation["gain"]:
        return f"{label}: {gain['mean']:+.4g} ({gain['low']:+.4g} to {gain['high']:+.4g}){pairs}"
    return f"{label} over the baseline's {baseline:g}"


def challenge(found: Json | None) -> str:
    """Say how a trial did against the leader, if it was compared with it."""
    if not found:
        return ""
    leader = found["leader"] + (f" trial {found['leader_trial']}" if found["leader_trial"] else "")
    pairs = f" in {count(found['pairs'], 'pair')}" if found["pairs"] else ""
    return {
        "better": f"better than {leader}{pairs}",
        "worse": f"worse than {leader}{pairs}",
        "unclear": f"no measurable change from {leader}{pairs}",
        "unconfirmed": f"unconfirmed against {leader}{pairs}",
    }[found["outcome"]]


def comparison(compared: Json, names: tuple[str, str]) -> str:
    """Return the median of each side, and a sentence that says how B compares with A."""
    rows = [
        (side.upper(), f"{compared[side]['median']:.4g} {compared['metric']}", name)
        for side, name in zip("ab", names, strict=True)
    ]
    return "\n".join([*table(rows), _conclusion(compared)])


def _conclusion(compared: Json) -> str:
    ratio, outcome = compared["ratio"], compared["verdict"]
    scale = compared["metric"], objective(compared), compared["a"]["median"]
    size, interval = change(ratio, *scale) if ratio else (outcome, "")
    if compared["method"] == "exact":
        said = "the same as" if outcome == "unclear" else f"{size}{interval} than"
        return f"B is {said} A, and both scores repeat exactly."
    basis = f"{count(compared['pairs'], 'pair')} {METHODS[compared['method']]}"
    if outcome == "unclear":
        return f"No clear difference after {basis}" + (
            f": B may be {size}{interval}." if ratio else "."
        )
    return f"B is {size} than A{interval}, from {basis}."
