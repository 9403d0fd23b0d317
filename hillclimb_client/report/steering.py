"""What the owner did to steer a run, and what each model cost and gained."""

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import dollars
from hillclimb_client.report.markup import Content, note, table
from hillclimb_client.report.sources import RunData
from hillclimb_client.views.steering import model_name


def acts(run: RunData) -> Content:
    rows = [(format_duration(each["elapsed_s"]), *_describe(each)) for each in run.history.steering]
    return table("acts", ("At", "Act", "Text"), rows) if rows else None


def models(run: RunData) -> Content:
    if not any(each["model"] for each in run.status.get("models", ())):
        return None
    rows = [
        (
            model_name(each),
            f"{each['calls']:,}",
            dollars(each["cost_usd"]) if each["cost_usd"] else "no price",
            f"{each['gains']:,}",
            dollars(each["cost_usd"] / each["gains"]) if each["cost_usd"] and each["gains"] else "",
        )
        for each in run.status["models"]
    ]
    return (
        table("runs", ("Model", "Calls", "Cost", "Gains", "Cost of a gain"), rows),
        note("A gain is a candidate that took the lead or joined the front."),
    )


def _describe(event: Json) -> tuple[str, str | None]:
    search = event.get("search")
    match event["event"]:
        case "hint":
            return f"Hint {event['number']}{' removed' * (not event['text'])}", event["text"]
        case "focus":
            return f"Focus on {search}/{event['on']}" if event["on"] else "Focus ended", None
        case "rejection":
            verb = "Took back the rejection of" if event["undo"] else "Rejected"
            return f"{verb} {search}/{event['candidate']}", event["why"]
    return f"Added {search}/{event['candidate']}", event["source"]
