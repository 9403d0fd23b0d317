"""Fetches from the daemon all that a report shows of one run."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.protocol.objective import Objective
from hillclimb_client.protocol.wording import decoded
from hillclimb_client.report.history import History, TrialData
from hillclimb_client.views.status_figures import leading_search, objective

_MOST_ANCESTORS = 30


@dataclass
class RunData:
    status: Json
    setup: Json
    history: History
    # What `show` says of the best candidate's ancestors, the oldest first, and of itself.
    lineage: list[Json] = field(default_factory=list)
    # How many are left out of it, after the oldest.
    skipped: int = 0
    picture: bytes | None = None
    picture_error: str | None = None

    @property
    def id(self) -> str:
        return str(self.status["run_id"])

    @property
    def objective(self) -> Objective:
        return objective(self.status)

    @property
    def result(self) -> TrialData | None:
        best = self.status["best"]
        return best and self.history.trials[best["search"], best["candidate"], best["trial"]]

    @property
    def baseline(self) -> TrialData | None:
        """Untuned, as the search with the result measured it."""
        trial = self.result and self.history.trials.get((self.result.search, "c000", 0))
        return trial if trial and trial.score is not None else None

    @property
    def confirmation(self) -> Json | None:
        """That of the search with the result."""
        return leading_search(self.status)["confirmation"] if self.result else None


def read_history(client: FullClient, run_id: str) -> tuple[History, Json]:
    """The status that ends the stream agrees with its events, even while the run goes on."""
    history = History()
    for update in client.updates(run_id, follow=False, with_status=False):
        for event in update.get("events", ()):
            history.apply(event)
    return history, update["status"]


def gather(client: FullClient, run_id: str, tell: Callable[[str], None]) -> RunData:
    history, status = read_history(client, run_id)
    run = RunData(status, client.setup(run_id), history)
    if result := run.result:
        *younger, oldest = history.ancestry(result.search, result.candidate)
        shown = [oldest, *reversed(younger[: _MOST_ANCESTORS - 1])]
        run.lineage = [client.show(run_id, trial.name) for trial in shown]
        if run.status.get("repository"):
            for number, (before, after) in enumerate(itertools.pairwise(run.lineage), 1):
                names = (f"{each['search']}/{each['candidate']}" for each in (before, after))
                with suppress(HillclimbError):  # The run's folder may be gone.
                    run.lineage[number] = {
                        **after,
                        "diff": decoded(client.diff(run_id, *names)["diff"]),
                    }
        run.skipped = len(younger) + 1 - len(shown)
        try:
            run.picture = client.plot(run_id, tell)
        except HillclimbError as error:
            run.picture_error = str(error)
            tell(f"warning: the report has no picture of run {run_id}: {error}")
    return run
