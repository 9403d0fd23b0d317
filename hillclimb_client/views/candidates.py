"""Candidates and their replicates as text."""

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import count, size, spending
from hillclimb_client.views.steering import model_name
from hillclimb_client.views.text import cpus, score, table, values
from hillclimb_client.views.verdicts import challenge, comparison


def load(replicate: Json) -> float:
    """Return how many CPUs an oversubscribed replicate wanted, and 0 for any other."""
    if "oversubscribed" not in replicate["flags"]:
        return 0.0
    return float(max(replicate["cpu_demand"], replicate["cpu_s"] / replicate["wall_s"]))


def marks(replicate: Json) -> str:
    found = []
    if "oversubscribed" in replicate["flags"]:
        found.append(f"cpu {load(replicate):.1f}/{replicate['cpus']}")
    if replicate["discarded"]:
        found.append("disturbed, so measured again")
    elif "disturbed" in replicate["flags"]:
        found.append("disturbed")
    return " ".join(found)


def titled_details(candidate: Json) -> str:
    name = f"{candidate['search']}/{candidate['candidate']}"
    return f"{name} of run {candidate['run_id']}\n{details(candidate)}"


def details(candidate: Json) -> str:
    calls, replicates = candidate["attempts"], candidate["replicates"]
    parent = f" of {candidate['parent']}" if candidate["parent"] else ""
    facts = [
        ("operator", candidate["operator"] + parent),
        ("status", ": ".join(filter(None, (candidate["status"], candidate["reason"])))),
        ("score", " ".join([score(candidate["score"]), *candidate["marks"]])),
        ("folder", candidate["path"]),
    ]
    facts += [("rejected", "by you, itself or through an ancestor")] * candidate.get("rejected", 0)
    facts += [("metrics", values(candidate["metrics"], 8))] if candidate.get("metrics") else []
    if candidate["params"]:
        trials = count(candidate["trials"], "trial")
        facts.append(("with", f"{values(candidate['params'])} (of {trials})"))
    facts += [("challenge", said)] if (said := challenge(candidate.get("challenge"))) else []
    facts += [("holdout", score(candidate["holdout"]))] if candidate["holdout"] is not None else []
    facts += [("call", describe_call(call)) for call in calls]
    facts += [
        ("review", f"{each['finding'] or 'no answer'} ({describe_call(each)}): {each['notes']}")
        for each in candidate["reviews"]
    ]
    lines = table(facts)
    lines += ["", *_replicates(replicates)] if replicates else []
    runs = list(filter(None, [*replicates, candidate["tests"]]))
    sections = {
        "sandbox": "\n".join(dict.fromkeys(said for run in runs for said in run["denials"])),
        "notes": calls[-1]["notes"] if calls else "",
        "report": replicates[0]["report"] if replicates else "",
        "end of the output": next((run["output"] for run in runs if run["error"]), ""),
        **{file["name"]: file["text"] for file in candidate["files"]},
    }
    lines += [f"\n==> {title} <==\n{text.rstrip()}" for title, text in sections.items() if text]
    return "\n".join(lines)


def describe_call(call: Json) -> str:
    parts = [model_name(call)]
    parts.append(format_duration(call["ended_at"] - call["started_at"]))
    if call["tokens"]:
        parts.append(("about " if call["estimated"] else "") + spending(call))
    return ", ".join(parts + ([call["failure"].replace("_", " ")] if call["failure"] else []))


def tried(result: Json) -> str:
    outcome = "no score" if result["score"] is None else repr(result["score"])
    lines = [f"{result['metric']}: {outcome}", result["feedback"]]
    if compared := result.get("comparison"):
        lines.insert(1, comparison(compared, ("what you were given", "your work so far")))
    return "\n\n".join([*lines, f"{count(result['tries_left'], 'try', 'tries')} left."])


def verification(verified: Json) -> str:
    runs = len(verified["scores"])
    median = f", the median of {count(runs, 'replicate')}" if runs > 1 else ""
    headline = f"{verified['metric']}: {verified['score']!r}{median}"
    lines = [*_replicates(verified["replicates"]), headline]
    if runs > 1:
        lines.append(
            f"noise: {verified['noise']:.4g} (typical deviation),"
            f" {verified['standard_deviation']:.4g} (standard deviation)"
        )
    lines += [f"report: {told}"] if (told := verified["replicates"][0]["report"]) else []
    lines += ["unit tests: passed"] if verified["tests_passed"] else []
    lines += [f"holdout: {verified['holdout']!r}"] if verified["holdout"] is not None else []
    return "\n".join(lines)


def _replicates(replicates: list[Json]) -> list[str]:
    rows = [
        (
            str(each["seed"]),
            score(each["score"]),
            cpus(each["cores"]),
            f"{each['wall_s']:.2f}s",
            f"{each['cpu_s']:.2f}s",
            size(each["peak_memory_bytes"]),
            marks(each),
            each["error"] or ", ".join(f"{n} {value:g}" for n, value in each["metrics"].items()),
        )
        for each in replicates
    ]
    return table([("SEED", "SCORE", "ON", "WALL", "CPU TIME", "MEMORY", "", ""), *rows])
