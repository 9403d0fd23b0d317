"""Problems, and a submission that has not been made, as text."""

import json
from collections.abc import Iterator
from typing import Any

from hillclimb_client.connection import Json
from hillclimb_client.views.text import count, score, table

_ALWAYS_SHOWN = ("agent", "strategy", "budget.total_s", "concurrency.")


def listing(reply: Json) -> str:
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
    return "\n".join(table([("PROBLEM", "FROM", "METRIC", "BETTER", "BEST KNOWN"), *rows]))


def preview(planned: Json) -> str:
    problem, sources = planned["problem"], planned["sources"]
    direction = "higher" if problem["higher_is_better"] else "lower"
    rows = [
        (key, value if isinstance(value, str) else json.dumps(value), sources.get(key, "default"))
        for key, value in _dotted(planned["settings"])
        if value not in (None, []) and (key in sources or key.startswith(_ALWAYS_SHOWN))
    ]
    return "\n".join(
        [
            f"{problem['id']} ({planned['source']}): {problem['metric']}, {direction} is better,"
            f" {count(problem['n_replicates'], 'replicate')}",
            *(f"Who pays for {payer}" for payer in planned["payers"]),
            "",
            *table([("SETTING", "VALUE", "FROM"), *rows]),
            "The other settings have their defaults, which --json lists.",
            "",
            planned["cores"],
            "Nothing was started.",
        ]
    )


def _dotted(block: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, int(value) if isinstance(value, float) and value % 1 == 0 else value
