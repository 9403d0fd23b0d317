"""The command that writes a report."""

import os
from argparse import Namespace

from hillclimb_client.commands.moved_runs import warn_if_missing
from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.views.text import note, report


def write_report(client: FullClient, arguments: Namespace) -> None:
    """Write a run, several side by side, or a study, as an HTML file that works offline."""
    name, written = _of_study(client, arguments.run) or _of_runs(
        client, arguments.run or ["latest"]
    )
    path = os.path.abspath(arguments.out or f"{name.replace('/', '-')}.html")
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(written)
    except OSError as error:
        raise InvalidArgument(
            f"The report cannot be written to {path}: {error.strerror}. Name another file with"
            " --out."
        ) from None
    report({"path": path}, arguments.json, lambda _: f"Wrote {path}\nNext: open it in a browser")


def _of_runs(client: FullClient, names: list[str]) -> tuple[str, str]:
    from hillclimb_client.report import page, sources  # Slow to import, and needed only here.

    statuses = [client.status(run) for run in names]
    for each in statuses:
        warn_if_missing(each)
    first, *others = ids = dict.fromkeys(each["run_id"] for each in statuses)
    name = f"{first}-and-{len(others)}-more" if others else first
    return name, page.render([sources.gather(client, run_id, note) for run_id in ids])


def _of_study(client: FullClient, names: list[str]) -> tuple[str, str] | None:
    """Without a name, that of the latest run, if it is part of one."""
    from hillclimb_client.report import page, sources
    from hillclimb_client.study import comparison

    listed = client.runs()
    latest = (listed[-1].get("study") if listed else None) or {}
    name = names[0] if names else latest.get("id")
    if not name or names[1:] or not (runs := comparison.runs_of(name, listed)):
        return None
    histories = {run["run_id"]: sources.read_history(client, run["run_id"])[0] for run in runs}
    return name, page.render_study(comparison.compare(runs), histories)
