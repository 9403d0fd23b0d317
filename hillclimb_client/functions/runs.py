"""Starting or picking up the run of a `climb`, following it, and reading its result."""

import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hillclimb_client.functions.problem import FunctionProblem, locked_folder
from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.replies import ACTIVE_STATES, Climbed, Status
from hillclimb_client.views import runs, verdicts
from hillclimb_client.views.follow import follow
from hillclimb_client.views.text import note, say, warn

if TYPE_CHECKING:
    from hillclimb_client.client import Client

_RESUMING_S = 1.0


def start_or_pick_up(client: "Client", problem: FunctionProblem) -> str:
    """Return the run's id."""
    with _folder_of(client) as folder:
        known = client.runs()
        going_on = [s for s in known if s["state"] in ACTIVE_STATES or s["resume_at"]]
        usable = {s["run_id"] for s in known if s in going_on or s["state"] == "completed"}
        pending = folder / f"{problem.digest}.pending"
        if pending.exists() and (run := pending.read_text()) in usable:
            note(f"Picked up run {run}, which the same call started.")
            return run
        active = {s["source"]: s["run_id"] for s in going_on}
        started = client.submit(problem.write(folder, active), problem.settings, queue=True)
        pending.write_text(started["run_id"])
    others = (run for source, run in active.items() if Path(source).name == problem.name)
    warn(
        [*started["warnings"], *(f"Run {run}, of a call that differs, goes on." for run in others)]
    )
    return started["run_id"]


def _folder_of(client: "Client") -> AbstractContextManager[Path]:
    return locked_folder(client._project_params()["project"], client._environment)


def await_result(client: "Client", status: Status, progress: bool) -> Climbed:
    run = status["run_id"]
    try:
        status = _follow(client, status, progress)
    except KeyboardInterrupt:
        note(f"The run goes on. Client().result({run!r}) picks it up, and .stop(...) ends it.")
        raise
    with _folder_of(client) as folder:
        for pending in (each for each in folder.glob("*.pending") if each.read_text() == run):
            pending.unlink()
    if status["reason_code"] == "baseline_unscored" and status["searches"][0]["baseline"]:
        why = status["searches"][0]["baseline"]["reason"]
        raise FailedPrecondition(
            f"The program as it was given has no score, so nothing was spent: {why}."
            f" `hillclimb logs {run} c000` has any traceback.",
            reason_code="baseline_unscored",
        )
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
