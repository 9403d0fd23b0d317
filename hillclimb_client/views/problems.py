"""The list of problems, and the result of `--dry-run`, as text."""

from collections.abc import Iterator
from typing import Any

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import as_typed, clip, count, dotted, first_few
from hillclimb_client.views.status_figures import objective
from hillclimb_client.views.text import score, table
from hillclimb_client.views.verdicts import METHODS

_ALWAYS_SHOWN = ("agent", "strategy", "budget.total_s", "concurrency.")
_NAMED_FILES = 8


def listing(reply: Json, room: int | None) -> str:
    rows = [
        (
            each["name"],
            ("bundled" if each["bundled"] else "yours") + " repository" * each["repository"],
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
            *(["", *table(list(_baseline(planned)))] if planned["baseline"] else []),
            "",
            *table([("SETTING", "VALUE", "FROM"), *rows]),
            "The other settings have their defaults, which --json lists.",
            "",
            planned["forecast"],
            "Nothing was started.",
        ]
    )


def _baseline(planned: Json) -> Iterator[tuple[str, str]]:
    found, repository = planned["baseline"], planned["problem"]["repository"]
    seconds, pairs = found["seconds"], count(found["verdict_pairs"], "pair")
    yield (
        "may edit",
        first_few(found["first_editable"], _NAMED_FILES, found["editable"]),
    )
    for name in filter(repository.get, ("setup", "build", "test")):
        yield (
            name,
            f"{clip(repository[name], 60)}: succeeded in {format_duration(seconds.get(name, 0))}",
        )
    source = {"clock": "our clock", "metric": "the benchmark's output"}.get(found["scored_by"])
    source = source or f"{count(len(found['cases']), 'case')} of {found['scored_by']}"
    yield "baseline", f"{found['score']:.4g} {planned['problem']['metric']}, by {source}"
    yield (
        "output",
        "repeats, so a candidate must print the same"
        if found["same_output"]
        else "is not compared",
    )
    if found["method"] == "exact":
        yield "noise", "none: the score repeats, so any gain can be confirmed"
    else:
        yield (
            "noise",
            f"{found['run_noise']:.1%} between runs;"
            f" {found['pair_noise']:.1%} in a pair {METHODS[found['method']]}",
        )
        too_slow = f"nothing: the verdict has time for {pairs}. Raise budget.verdict_s"
        gain = found["smallest_gain"]
        yield (
            "can confirm",
            too_slow
            if gain is None
            else f"a gain of about {gain:.1%} or more, with the verdict's {pairs}",
        )
    first, more_s = (format_duration(found[key]) for key in ("candidate_s", "challenge_s"))
    yield (
        "a candidate",
        f"takes about {first} besides its agent, and {more_s} more if it looks better",
    )
    for title, paths in ("left out", found["withheld"]), ("in place", found["linked"]):
        yield from [(title, clip(", ".join(paths), 200))] if paths else ()


def _shown(key: str, value: Any) -> str:
    if key.endswith("models"):
        return ", ".join(f"{each['model'] or each['agent']} ({each['weight']:g})" for each in value)
    return as_typed(value)
