"""Hints, focus, rejections, the front and the models of a run, as text."""

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.wording import clip, count, dollars
from hillclimb_client.views.text import score, table, values

_ROW_WIDTH = 200


def rows(run: Json) -> list[tuple[str, str]]:
    """Return what a status says of its limits and of how it has been steered."""
    found = [("require", each) for each in run.get("require", ())]
    found += [("hint", f"{each['number']}. {each['text']}") for each in run.get("hints", ())]
    found += [("focus", name) for name in _focused(run)]
    found += [
        (
            "rejected",
            ": ".join(filter(None, (f"{each['search']}/{each['candidate']}", each["why"]))),
        )
        for each in run.get("rejections", ())
    ]
    return [(title, clip(text, _ROW_WIDTH)) for title, text in found]


def model_rows(run: Json) -> list[tuple[str, str]]:
    def describe(model: Json) -> str:
        cost = [dollars(model["cost_usd"])] * bool(model["cost_usd"])
        figures = count(model["calls"], "call"), *cost, count(model["gains"], "gain")
        return f"{model_name(model)}: {', '.join(figures)}"

    models = run.get("models", [])
    return [("model", describe(each)) for each in models if each["model"] or models[1:]]


def model_name(model: Json) -> str:
    return " ".join(filter(None, (model["agent"], model["model"])))


def hints(run: Json) -> str:
    listed = [f"{each['number']}. {each['text']}" for each in run.get("hints", ())]
    return "\n".join([f"Run {run['run_id']} has {count(len(listed), 'hint')}.", *listed])


def focus(run: Json) -> str:
    names = " and ".join(_focused(run))
    on = f"{names}, with descendants, alone" if names else "any candidate"
    return f"Run {run['run_id']} builds on {on}."


def added(candidate: Json) -> str:
    name = f"Added {candidate['search']}/{candidate['candidate']}"
    if candidate["status"] == "pending":
        return f"{name}, which is scored next."
    scored = "" if candidate["score"] is None else f" {score(candidate['score'])}"
    return ": ".join(filter(None, (name, candidate["status"] + scored, candidate["reason"])))


def rejected(name: str, undo: bool) -> str:
    return f"{name} counts again." if undo else f"Rejected {name} and its descendants."


def member_name(member: Json) -> str:
    """As `summit`, `apply` and `show` take it."""
    trial = f"@{member['trial']}" if member["params"] else ""
    return f"{member['search']}/{member['candidate']}{trial}"


def member_rows(members: list[Json], note_width: int) -> list[tuple[str, ...]]:
    return [
        (
            member_name(each),
            score(each["score"]),
            *(score(each["metrics"].get(name)) for name in members[0]["metrics"]),
            values(each["params"] or {}),
            clip(each["notes"], note_width),
        )
        for each in members
    ]


def front(found: Json) -> str:
    if not (members := found["candidates"]):
        return f"Run {found['run_id']} has nothing on its front yet."
    head = "CANDIDATE", found["metric"], *members[0]["metrics"], "", ""
    alone = "The run has no --objective, so this is just its result."
    listed = table([head, *member_rows(members, 50)])
    return "\n".join(listed + [alone] * (not found["objectives"]))


def _focused(run: Json) -> list[str]:
    return [f"{each['search']}/{each['focus']}" for each in run["searches"] if each.get("focus")]
