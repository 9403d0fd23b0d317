"""Ratios as people say them, such as "4.4% faster (3.5% to 5.3%)"."""

import re

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.objective import Objective

_A_TIME = re.compile(
    r"(?i)(^|[\W_])((run|wall)?time|latency|duration|elapsed|sec(ond)?s?|[mun]?s)($|[\W_])"
)
# From this factor on, "3.1× faster" says more than "68% faster".
_LARGE_FACTOR = 2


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
