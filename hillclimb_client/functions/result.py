"""Following a run for a caller in Python, and reading its result."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.replies import Climbed, Status
from hillclimb_client.views import runs, verdicts
from hillclimb_client.views.follow import follow
from hillclimb_client.views.text import note, say

if TYPE_CHECKING:
    from hillclimb_client.client import Client

_RESUMING_S = 1.0


def await_result(client: "Client", status: Status, progress: bool) -> Climbed:
    run = status["run_id"]
    try:
        status = _follow(client, status, progress)
    except KeyboardInterrupt:
        note(f"The run goes on. Client().result({run!r}) picks it up, and .stop(...) ends it.")
        raise
    if status["state"] != "completed" or not (best := status["best"]):
        raise FailedPrecondition(
            f"Run {run} is {status['state']}: {status['reason']}", reason_code=status["reason_code"]
        )
    if progress:
        say(f"Verdict: {verdicts.verdict(status)}")
    main = client._call("setup", run=run)["problem"]["solution"][0]
    return Climbed(
        source=Path(best["path"], main).read_text(encoding="utf-8", errors="replace"),
        score=best["score"],
        verdict=status["verdict"],
        ratio=status["ratio"],
        params=best["params"],
        path=best["path"],
        run_id=run,
    )


def _follow(client: "Client", status: Status, progress: bool) -> Status:
    """A run that waits for its provider's usage window goes on by itself."""
    if progress:
        say(runs.started(status, "Following"))
        updates = client._updates(status["run_id"], follow=True, with_status=True, after=0)
        status = cast(Status, follow(updates, status, to_stderr=False))
    while resume_at := (status := client.wait(status["run_id"]))["resume_at"]:
        note(status["reason"] or "")
        time.sleep(max(resume_at - time.time(), 0) + _RESUMING_S)
    return status
