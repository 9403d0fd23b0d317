"""The list of problems, and the result of `--dry-run`, as text."""

from typing import Any

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import as_typed, count, dotted
from hillclimb_client.views.status_figures import objective
from hillclimb_client.views.text import score, table

_ALWAYS_SHOWN = ("agent", "strategy", "budget.total_s", "concurrency.")


def listing(reply: Json, room: int | None) -> str:
    rows = [
        (
            each["name"],
            "bundled" if each["bundled"] else "yours",
            each["metric"] or "-",
            {True: "higher", False: "lower", None: "-"}[each["higher_is_better"]],
            score(each["best_known"]),
        )
        for each in reply["problems"]
    ]
    header = "PROBLEM", "FROM", "METRIC", "BETTER", "BEST KNOWN"
    return "\n".join(table([header, *rows], room=room))


def preview(planned: Json) -> str:
    problem, sources = planned["problem"], planned["sources"]
    limit_s = min(
        filter(None, [problem["time_limit_s"], planned["settings"]["budget"]["exec_timeout_s"]])
    )
    rows = [
        (key, _shown(key, value), sources.get(key, "default"))
        for key, value in dotted(planned["settings"])
        if value not in (None, []) and (key in sources or key.startswith(_ALWAYS_SHOWN))
    ]
    return "\n".join(
        [
            f"{problem['id']} ({planned['source']}): {problem['metric']},"
            f" {objective(problem).direction} is better,"
            f" {count(problem['n_replicates'], 'replicate')} within {format_duration(limit_s)}",
            *(f"Who pays for {payer}" for payer in planned["payers"]),
            "",
            *table([("SETTING", "VALUE", "FROM"), *rows]),
            "The other settings have their defaults, which --json lists.",
            "",
            planned["forecast"],
            "Nothing was started.",
        ]
    )


def _shown(key: str, value: Any) -> str:
    if key.endswith("models"):
        return ", ".join(f"{each['model'] or each['agent']} ({each['weight']:g})" for each in value)
    return as_typed(value)
