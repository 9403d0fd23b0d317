"""Runs as text."""

import time

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimb_client.protocol.wording import clip, count, dollars, spending
from hillclimb_client.views import steering, verdicts
from hillclimb_client.views.status_figures import baseline_score, leading_search, objective
from hillclimb_client.views.text import cpus, score, table, time_used, values

FIRST_RUN = "run heilbronn-convex-13 --budget 1m --follow"


def started(run: Json, verb: str, detached: bool = False) -> str:
    searches = run["searches"]
    limits = [
        run["budget_s"] and format_duration(max(run["budget_s"] - run["elapsed_s"], 0)),
        run["max_evaluations"] and count(run["max_evaluations"], "evaluation"),
        run["max_cost_usd"] and dollars(run["max_cost_usd"]),
    ]
    lines = [
        f"{verb} run {run['run_id']}",
        f"{count(len(searches), 'search', 'searches')} ×"
        f" {count(searches[0]['parallel_agents'], 'agent')} ({run['agent']}),"
        f" for {' or '.join(filter(None, limits))}",
        *(f"Who pays for {payer}" for payer in run["payers"]),
    ]
    if detached and run["reason"]:
        lines.append(f"It is {run['state']}: {run['reason']}")
    return "\n".join(lines)


def outcome(run: Json) -> str:
    return "\n".join([_headline(run), *table(result_rows(run))])


def next_step(run: Json) -> str | None:
    name, state = run["run_id"], run["state"]
    if state in ACTIVE_STATES or run["resume_at"]:
        return f"watch {name}  (or status, wait, logs -f, stop)"
    if state == "completed" and run.get("repository") and run["verdict"] == "gain":
        return f"diff {name}  (then apply; or report, resume --budget D)"
    if state == "completed":
        return f"show {name}  (or report, summit, resume --budget D)"
    if state == "failed":
        return f"logs {name}" if run["searches"] else None
    return f"resume {name}"


def stopped(reply: Json) -> str:
    return "\n".join(map(_headline, reply["runs"])) or "No run was active."


def removed(reply: Json) -> str:
    kept = (f"Kept {path}" for path in reply["kept"])
    return "\n".join([f"Removed run {reply['run_id']}", *kept])


def listing(reply: Json, owners: bool = False, room: int | None = None) -> str:
    if not reply["runs"]:
        return "No runs yet."
    rows = [
        (
            run["run_id"],
            run["owner"] * owners,
            run["state"],
            score(run["best"] and run["best"]["score"]),
            (run.get("verdict") or "")
            + ", suspicious" * bool(run.get("verdict") and verdicts.suspicion(run["best"])),
            str(run["spent"]["evaluations"]),
            time_used(run["elapsed_s"], run["budget_s"]),
            dollars(run["spent"]["cost_usd"]),
        )
        for run in reply["runs"]
    ]
    judged = "VERDICT" * any(run.get("verdict") for run in reply["runs"])
    header = "RUN", "OWNER" * owners, "STATE", "BEST", judged, "EVALUATIONS", "TIME", "COST"
    return "\n".join(table([header, *rows], room=room))


def status(run: Json) -> str:
    if not run["searches"]:
        return _headline(run)
    results = result_rows(run)
    facts = [
        *(row for row in results if row[0] == "verdict"),
        ("problem", f"{run['problem']}: {run['metric']}, {objective(run).direction} is better"),
        ("agent", run["agent"]),
        *(("paid by", payer) for payer in run["payers"]),
        *(("notice", notice) for notice in run["notices"]),
        *steering.rows(run),
        *(row for row in results if row[0] != "verdict"),
        *steering.model_rows(run),
    ]
    lines = [_headline(run), *table(facts)]
    for search in run["searches"]:
        lines += ["", *_search(search)]
    return "\n".join(lines)


def _headline(run: Json) -> str:
    return f"Run {run['run_id']}: {run['state']}" + (f" ({run['reason']})" if run["reason"] else "")


def result_rows(run: Json) -> list[tuple[str, str]]:
    if not run["searches"]:
        return []
    spent, best = run["spent"], run["best"]
    used = time_used(run["elapsed_s"], run["budget_s"])
    used += f", {count(spent['evaluations'], 'evaluation')}"
    if run["max_evaluations"]:
        used += f" of {run['max_evaluations'] * len(run['searches'])}"
    if spent["tokens"] or spent["cost_usd"]:
        used += f", {spending(spent)}"
        used += f" of {dollars(run['max_cost_usd'])}" if run["max_cost_usd"] else ""
    costs = [("spent", used)]
    if unscored := sum(search.get("unscored", 0) for search in run["searches"]):
        costs.append(("unscored", f"{count(unscored, 'candidate')}; resume --budget D scores them"))
    if not best:
        nothing = (
            "nothing is within the limits" if run.get("require") else "nothing has been scored"
        )
        return [*costs, ("best", nothing)]
    search = leading_search(run)
    found = f"{score(best['score'])} by {best['search']}/{best['candidate']}"
    if (best["candidate"], best["trial"]) == ("c000", 0):
        found += ", the baseline"
    elif (baseline := baseline_score(search)) is not None:
        found += f" (baseline {score(baseline)})"
    rows = [("verdict", said)] if (said := verdicts.verdict(run)) else []
    rows += [*costs, ("best", found)]
    rows += [("", doubt)] if not said and (doubt := verdicts.suspicion(best)) else []
    rows += [("metrics", values(best["metrics"], 8))] if best.get("metrics") else []
    if run.get("objectives"):
        members = count(len(run["front"]), "member")
        rows.append(("front", f"{members}, by {', '.join(run['objectives'])}; `front` lists them"))
    rows += [("with", values(best["params"]))] if best["params"] else []
    rows += [("holdout", score(best["holdout"]))] if best["holdout"] is not None else []
    rows += [("holdout", f"failed: {best['holdout_error']}")] if best["holdout_error"] else []
    if (record := best.get("record")) and record["path"] != best["path"]:
        rows.append(("record", f"{score(record['score'])} in a single run: {record['path']}"))
    return [*rows, ("result", best["path"])]


def _search(search: Json) -> list[str]:
    best = search["best"] and search["best"]["candidate"]
    headline = (
        f"{search['search']}: {search['state']}, {count(search['evaluations'], 'evaluation')},"
        f" waited {format_duration(search['waited_s'])}"
    )
    headline += f", {spending(search)}" if search["tokens"] else ""
    headline += f", noise {search['noise']:.3g}" if search["noise"] else ""
    advice = [f"  advice: {search['advice']}"] if search["advice"] else []
    candidates = [
        (
            each["candidate"] + ("*" if each["candidate"] == best else ""),
            each["operator"] + (f" {each['parent']}" if each["parent"] else ""),
            "rejected" if each.get("rejected") else each["status"],
            score(each["score"]),
            " ".join(each["marks"] + [f"{each['trials']} trials"] * (each["trials"] > 1)),
            verdicts.challenge(each.get("challenge")),
            clip(each["reason"] or each["notes"], 50),
        )
        for each in search["candidates"]
    ]
    work = [(each["purpose"], activity(each)) for each in search["work"]]
    return [headline, *advice, *table(candidates, "  "), *table(work, "  > ")]


def activity(work: Json) -> str:
    age = format_duration(max(time.time() - work["since"], 0))
    if work["waits_for"]:
        place = f", number {work['place']} in the queue" if work["place"] else ""
        return f"waits for {work['waits_for']}{place} ({age})"
    if work["cores"]:
        host = f" of {work['host']}" if work["host"] else ""
        return f"runs on {cpus(work['cores'])}{host} ({age})"
    return f"waits for the model's reply ({age})"
