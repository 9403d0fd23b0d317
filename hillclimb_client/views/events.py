"""A run's events as lines of a log."""

import time

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import clip
from hillclimb_client.views.candidates import describe_call, marks
from hillclimb_client.views.text import cpus, score, values
from hillclimb_client.views.verdicts import challenge, suspicion


def describe(event: Json) -> str | None:
    """Return None for an event that adds nothing for a reader."""
    text = _what_happened(event)
    subject = "/".join(event[key] for key in ("search", "candidate") if key in event) or "run"
    clock = time.strftime("%H:%M:%S", time.localtime(event["time"]))
    return text and f"{clock}  {subject:<8} {text}".rstrip()


def _what_happened(event: Json) -> str | None:
    reason = f": {event['reason']}" if event.get("reason") else ""
    match event["event"]:
        case "state":
            return f"{event['state']}{reason}"
        case "notice":
            return str(event["text"])
        case "hint" if event["text"] is None:
            return f"hint {event['number']} removed"
        case "hint":
            return f"hint {event['number']}: {clip(event['text'], 120)}"
        case "focus":
            return f"focus on {event['on']}" if event["on"] else "focus ended"
        case "opened" if event["operator"] == "added":
            return f"added from {event['source']}"
        case "rejection" if event["root"] == event["candidate"]:
            why = f": {clip(event['why'], 120)}" if event["why"] else ""
            return "counts again" if event["undo"] else f"rejected{why}"
        case "search":
            verdict = f"; verdict: {event['verdict']}" if event.get("verdict") else ""
            return f"ended{reason}{verdict}"
        case "attempt":
            task = event["operator"] + (f" {event['parent']}" if event["parent"] else "")
            said = event["error"] if event["failure"] else event["notes"].partition("\n")[0]
            return f"{task} ({describe_call(event)}) {clip(said, 120)}"
        case "review":
            said = clip(event["error"] or event["notes"], 120)
            return f"review ({describe_call(event)}) {event['finding'] or 'no answer'}: {said}"
        case "replicate":
            where = f"{cpus(event['cores'])}, {format_duration(event['wall_s'])}"
            result = "failed" if event["error"] else score(event["score"])
            what = "verifier" if event["split"] == "validation" else event["split"]
            what = what if what == "holdout" else event.get("purpose") or what
            return f"{what} (seed {event['seed']}, {where}) {result} {marks(event)}"
        case "tune":
            return f"trial {event['trial']} with {values(event['params'])}"
        case "tests":
            return f"unit tests {'failed' if event['error'] else 'passed'}"
        case "concurrency":
            return f"concurrency from {event['from']} to {event['to']}{reason}"
        case "candidate":
            scored = "" if event["score"] is None else f" {score(event['score'])}"
            versus = f" ({challenge(event['challenge'])})" if event.get("challenge") else ""
            return f"{event['status']}{scored}{versus}{reason} {suspicion(event)}"
    return None
