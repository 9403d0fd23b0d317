"""The command that writes an HTML report."""

import os
from argparse import Namespace

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.views import text


def report(client: FullClient, arguments: Namespace) -> None:
    """Write one run, or several side by side, as an HTML file that works offline."""
    from hillclimb_client.report import page, sources  # Slow to import, and needed only here.

    first, *others = ids = dict.fromkeys(client.status(run)["run_id"] for run in arguments.run)
    name = f"{first}-and-{len(others)}-more.html" if others else f"{first}.html"
    path = os.path.abspath(arguments.out or name)
    written = page.render([sources.gather(client, run_id, text.note) for run_id in ids])
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(written)
    except OSError as error:
        raise InvalidArgument(
            f"The report cannot be written to {path}: {error.strerror}. Name another file with"
            " --out."
        ) from None
    text.report(
        {"path": path}, arguments.json, lambda _: f"Wrote {path}\nNext: open it in a browser"
    )
