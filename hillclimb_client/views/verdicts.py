"""Verdicts and ratios as people say them, such as "4.4% faster (3.5% to 5.3%)"."""

import re

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.objective import Objective
from hillclimb_client.protocol.wording import count
from hillclimb_client.views.status_figures import leading_search, objective
from hillclimb_client.views.text import table

_A_TIME = re.compile(
    r"(?i)(^|[\W_])((run|wall)?time|latency|duration|elapsed|sec(ond)?s?|[mun]?s)($|[\W_])"
)
# From this factor on, "3.1× faster" says more than "68% faster".
_LARGE_FACTOR = 2
_METHODS = {"back_to_back": "back to back", "together": "run together on one core"}


def change(ratio: Json, metric: str, objective: Objective, baseline: float) -> tuple[str, str]:
    """Return the size and, if it adds anything, " (its interval)". The ratio is over `baseline`."""
    timed = not objective.higher_is_better and baseline > 0 and _A_TIME.search(metric)
    words = ("faster", "slower") if timed else ("better", "worse")
    gains = {key: objective.relative_gain(r, baseline) for key, r in ratio.items() if r is not None}
    if not any(gains.values()):
        return "the same", ""
    ends = sorted(set(gains) - {"mean"}, key=lambda key: gains[key] * gains["mean"])
    one_sided = all(gains[end] * gains["mean"] > 0 for end in ends)
    factors = {key: max(ratio[key], 1 / ratio[key]) for key in gains if ratio[key] > 0}
    large = one_sided and len(factors) == len(gains) and factors["mean"] >= _LARGE_FACTOR

    def amount(key: str, worded: bool) -> str:
        if not gains[key]:
            return "no change"
        size = f"{_figure(factors[key])}×" if large else f"{_figure(100 * abs(gains[key]))}%"
        return f"{size} {words[gains[key] < 0]}" if worded else size

    if ratio["low"] == ratio["high"] or len({amount(key, True) for key in gains}) == 1:
        return amount("mean", True), ""
    return amount("mean", True), f" ({' to '.join(amount(end, not one_sided) for end in ends)})"


def _figure(number: float) -> str:
    """To two digits, or as a whole number."""
    if not 1 <= round(number, 2) < 1e6:
        return f"{number:.2g}"
    return f"{number:.1f}" if round(number, 1) < 10 else f"{number:.0f}"


def verdict(run: Json) -> str | None:
    """Return None while a run may yet get one, or has no result."""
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
    if run["ratio"]:
        found = "".join(change(run["ratio"], run["metric"], objective(run), baseline))
        cut_short = "; there was no time for more" if run["verdict"] == "unconfirmed" else ""
        return f"{label}: {found}{pairs}{cut_short}"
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
    basis = f"{count(compared['pairs'], 'pair')} {_METHODS[compared['method']]}"
    if outcome == "unclear":
        return f"No clear difference after {basis}" + (
            f": B may be {size}{interval}." if ratio else "."
        )
    return f"B is {size} than A{interval}, from {basis}."
