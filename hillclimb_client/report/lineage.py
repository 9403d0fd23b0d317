"""The best candidate's ancestors, and what each one changed."""

import difflib
from collections.abc import Iterator, Sequence

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import count
from hillclimb_client.report.history import STATED_BASELINE
from hillclimb_client.report.markup import Content, Markup, fold, note, tag
from hillclimb_client.report.sources import RunData
from hillclimb_client.views.candidates import describe_call
from hillclimb_client.views.status_figures import adjusted_score
from hillclimb_client.views.text import score, values
from hillclimb_client.views.verdicts import challenge

_OPEN_STEPS = 3
_MOST_LINES = 400
_MOST_COLUMNS = 300
# difflib takes quadratic time.
_MOST_LINES_COMPARED = 5000
_LINE_KINDS = {"+": "ins", "-": "del", "@": "span.hunk"}


def section(run: RunData) -> Content:
    if not run.lineage:
        return note("Nothing has been scored.")
    best = run.lineage[-1]
    parents = [None, *run.lineage[:-1]]
    steps = [
        _step(run, each, parent, opened=each in run.lineage[-_OPEN_STEPS:])
        for each, parent in zip(run.lineage, parents, strict=True)
    ]
    if run.skipped:
        ancestors = count(run.skipped, "ancestor")
        skipped = f"Thinned: the next diff also holds the changes of {ancestors}."
        steps.insert(1, tag("li.skipped", note(skipped)))
    whole = [_listing(each["name"], each["text"]) for each in best["files"]]
    return (
        tag("ol.lineage", steps),
        (tag("h4", f"{best['candidate']} in full"), whole) if whole and len(steps) > 1 else None,
    )


def _step(run: RunData, candidate: Json, parent: Json | None, opened: bool) -> Markup:
    first = run.history.trials[candidate["search"], candidate["candidate"], 0]
    outcome = candidate["status"] if candidate["score"] is None else score(candidate["score"])
    head = tag(
        "p.head",
        tag("b", first.name),
        tag("span.badge", first.operator),
        tag("span.score", outcome),
        _change(run, candidate, parent),
    )
    calls = candidate["attempts"]
    about = [f"at {format_duration(first.spent.seconds)}", *map(describe_call, calls[-1:])]
    about += [*candidate["marks"], candidate["reason"]]
    if candidate["trials"] > 1:
        about.append(f"{score(first.score)} before {count(candidate['trials'] - 1, 'tune trial')}")
    own, inherited = candidate["params"] or {}, (parent and parent["params"]) or {}
    changed = {name: value for name, value in own.items() if (name, value) not in inherited.items()}
    return tag(
        "li",
        head,
        note(" · ".join(filter(None, about))),
        tag("p.prose", calls[-1]["notes"]) if calls and calls[-1]["notes"] else None,
        tag("p", "With ", tag("code", values(changed))) if changed else None,
        None if first.operator == STATED_BASELINE else _code(candidate, parent, opened),
    )


def _change(run: RunData, candidate: Json, parent: Json | None) -> Markup | None:
    compared = candidate.get("challenge")
    if compared and compared["outcome"] in ("unclear", "unconfirmed"):
        return tag("span.note", challenge(compared))
    after, before = adjusted_score(candidate), adjusted_score(parent) if parent else None
    if after is None or before is None or after == before:
        return None
    kind = "better" if run.objective.beats(after, before) else "worse"
    return tag(f"span.{kind}", f"{after - before:+.4g}")


def _code(candidate: Json, parent: Json | None, opened: bool) -> Content:
    if not candidate["files"]:
        return note(f"Its files are no longer in {candidate['path']}.")
    if "diff" in candidate:
        return _patch("The change", _split(candidate["diff"]), opened)
    after, before = _programs(candidate), _programs(parent) if parent else {}
    if not before:
        return [_listing(name, text) for name, text in after.items() if text]
    return [
        _diff(name, before.get(name, ""), after.get(name, ""), opened)
        for name in after | before
        if before.get(name) != after.get(name)
    ]


def _programs(candidate: Json) -> dict[str, str]:
    """Parameters are shown by their values, which say more than a diff of `params.json`."""
    left_out = "params.json" if candidate["params"] else None
    return {each["name"]: each["text"] for each in candidate["files"] if each["name"] != left_out}


def _listing(name: str, text: str) -> Markup:
    lines = _split(text)
    summary = tag("code", name), f" {count(len(lines), 'line')}"
    return fold(summary, _block([("span", line) for line in lines]))


def _diff(name: str, before: str, after: str, opened: bool) -> Content:
    old, new = _split(before), _split(after)
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return note(f"{name} changed, and is too long to compare.")
    # The first two lines would name the files.
    return _patch(name, list(difflib.unified_diff(old, new, lineterm=""))[2:], opened)


def _patch(name: str, changes: Sequence[str], opened: bool) -> Content:
    headers = "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null"
    lines = [
        (_LINE_KINDS.get(line[:1], "span"), line)
        for line in changes
        if not line.startswith(headers)
    ]
    added, removed = (sum(kind == wanted for kind, _ in lines) for wanted in ("ins", "del"))
    summary = tag("code", name), tag("span.better", f" +{added}"), tag("span.worse", f" -{removed}")
    return fold(summary, _block(lines), opened=opened)


def _split(text: str) -> list[str]:
    """`splitlines` would also break at control characters, and so hide them."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _block(lines: Sequence[tuple[str, str]]) -> Iterator[Content]:
    shown = (
        tag(kind, line if len(line) <= _MOST_COLUMNS else f"{line[:_MOST_COLUMNS]}…", "\n")
        for kind, line in lines[:_MOST_LINES]
    )
    yield tag("pre.program", shown)
    if len(lines) > _MOST_LINES:
        yield note(f"Thinned: {count(len(lines) - _MOST_LINES, 'more line')} not shown.")
