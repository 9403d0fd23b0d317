"""Runs as text."""

from hillclimb_client.connection import Json
from hillclimb_client.durations import format_duration
from hillclimb_client.views.text import clip, count, cpus, score, table


def started(run: Json, verb: str, detached: bool) -> str:
    searches = run["searches"]
    limits = format_duration(max(run["budget_s"] - run["elapsed_s"], 0))
    if run["max_evaluations"]:
        limits += f" or {count(run['max_evaluations'], 'evaluation')}"
    lines = [
        f"{verb} run {run['run_id']}",
        f"{count(len(searches), 'search', 'searches')} ×"
        f" {count(searches[0]['parallel_agents'], run['agent'] + ' agent')}, for {limits}",
    ]
    if detached:
        lines += [f"It is {run['state']}: {run['reason']}"] if run["reason"] else []
        lines.append(f"Next: hillclimb status {run['run_id']}  (or wait, logs -f, stop)")
    return "\n".join(lines)


def outcome(run: Json) -> str:
    lines = [_headline(run), *table(_result_rows(run))]
    if run["state"] in ("stopped", "paused") and "hillclimb resume" not in run["reason"]:
        lines.append(f"To go on: hillclimb resume {run['run_id']}")
    return "\n".join(lines)


def stopped(reply: Json) -> str:
    return "\n".join(map(_headline, reply["runs"])) or "No run was active."


def listing(reply: Json) -> str:
    if not reply["runs"]:
        return "No runs yet. To begin: hillclimb run heilbronn-convex-13 --budget 1m --follow"
    rows = [
        (
            run["run_id"],
            run["state"],
            score(run["best"] and run["best"]["score"]),
            str(run["spent"]["evaluations"]),
            f"{format_duration(run['elapsed_s'])} of {format_duration(run['budget_s'])}",
        )
        for run in reply["runs"]
    ]
    return "\n".join(table([("RUN", "STATE", "BEST", "EVALUATIONS", "TIME"), *rows]))


def status(run: Json) -> str:
    if not run["searches"]:
        return _headline(run)
    direction = "higher" if run["higher_is_better"] else "lower"
    facts = [
        ("problem", f"{run['problem']}: {run['metric']}, {direction} is better"),
        ("agent", run["agent"]),
        *_result_rows(run),
    ]
    lines = [_headline(run), *table(facts)]
    for search in run["searches"]:
        lines += ["", *_search(search)]
    return "\n".join(lines)


def _headline(run: Json) -> str:
    return f"Run {run['run_id']}: {run['state']}" + (f" ({run['reason']})" if run["reason"] else "")


def _result_rows(run: Json) -> list[tuple[str, str]]:
    if not run["searches"]:
        return []
    spent, best = run["spent"], run["best"]
    used = (
        f"{format_duration(run['elapsed_s'])} of {format_duration(run['budget_s'])},"
        f" {count(spent['evaluations'], 'evaluation')}"
    )
    if run["max_evaluations"]:
        used += f" of {run['max_evaluations'] * len(run['searches'])}"
    if spent["tokens"] or spent["cost_usd"]:
        used += f", {spent['tokens']:,} tokens, ${spent['cost_usd']:.2f}"
    if not best:
        return [("spent", used), ("best", "nothing has been scored")]
    baseline = next(
        each["baseline"] for each in run["searches"] if each["search"] == best["search"]
    )
    found = f"{score(best['score'])} by {best['search']}/{best['candidate']}"
    if baseline["candidate"] == best["candidate"]:
        found += ", the baseline"
    elif baseline["score"] is not None:
        found += f" (baseline {score(baseline['score'])})"
    return [("spent", used), ("best", found), ("result", best["path"])]


def _search(search: Json) -> list[str]:
    best = search["best"] and search["best"]["candidate"]
    headline = (
        f"{search['search']}: {search['state']}, {count(search['evaluations'], 'evaluation')},"
        f" waited {format_duration(search['waited_s'])}"
    )
    candidates = [
        (
            each["candidate"] + ("*" if each["candidate"] == best else ""),
            each["operator"] + (f" {each['parent']}" if each["parent"] else ""),
            each["status"],
            score(each["score"]),
            " ".join(each["marks"]),
            clip(each["reason"] or each["notes"], 50),
        )
        for each in search["candidates"]
    ]
    work = [
        (
            each["purpose"],
            f"waits for {each['waits_for']}, number {each['place']} in the queue"
            if each["waits_for"]
            else f"runs on {cpus(each['cores'])}",
        )
        for each in search["work"]
    ]
    return [headline, *table(candidates, "  "), *table(work, "  > ")]
