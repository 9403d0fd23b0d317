"""A study's groups and differences as text."""

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import clip, dollars
from hillclimb_client.views.status_figures import objective
from hillclimb_client.views.text import table

HEADER = "GROUP", "PROBLEM", "SETTINGS", "RUNS", "MEAN", "95% INTERVAL", "EVALUATIONS", "COST"


def rows(study: Json) -> list[tuple[str, ...]]:
    return [
        (
            name(number),
            group["problem"],
            settings(group),
            _completed(group),
            "-" if group["mean"] is None else f"{group['mean']:.6g}",
            "-" if group["low"] is None else f"{group['low']:.6g} to {group['high']:.6g}",
            f"{group['evaluations']:.4g}",
            dollars(group["cost_usd"]) if study["cost_usd"] else "-",
        )
        for number, group in enumerate(study["groups"])
    ]


def name(number: int) -> str:
    return f"#{number + 1}"


def settings(group: Json) -> str:
    return " ".join(
        f"{key}={clip(value or 'null', 40)}" for key, value in group["settings"].items()
    )


def findings(study: Json) -> list[str]:
    groups, differences = study["groups"], study["differences"]
    scales = (f"{g['problem']}: {g['metric']}, {objective(g).direction} is better." for g in groups)
    said = list(dict.fromkeys(scales))
    for each in (each for each in differences if each["better"] is not None):
        worse = each["a"] + each["b"] - each["better"]
        low, high = sorted(map(abs, (each["low"], each["high"])))
        span = f" ({low:.3g} to {high:.3g})" * (low != high)
        said.append(f"{name(each['better'])} beats {name(worse)} by {abs(each['mean']):.3g}{span}.")
    tested = [each for each in differences if each["mean"] is not None]
    if any(each["better"] is None for each in tested):
        other = " other" * any(each["better"] is not None for each in tested)
        said.append(
            f"No{other} difference is shown to be real. More repeats can show smaller ones."
        )
    if len(tested) < len(differences):
        said.append(
            "A group is compared only if it has three runs or more, and all have completed."
        )
    return said


def outcome(study: Json) -> str:
    return "\n".join(
        [f"Study {study['study_id']}", *table([HEADER, *rows(study)]), *findings(study)]
    )


def _completed(group: Json) -> str:
    done, started = len(group["scores"]), len(group["runs"])
    return str(done) if done == started else f"{done} of {started}"
