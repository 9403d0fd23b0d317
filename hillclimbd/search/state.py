"""A run's state: a fold over its journal. Resuming is replaying."""

from dataclasses import dataclass

from hillclimb_client.durations import format_duration
from hillclimbd.model.events import (
    AttemptEnded,
    Event,
    HaltAsked,
    OfSearch,
    Resumed,
    SearchEnded,
    State,
    StateChanged,
)
from hillclimbd.model.run import RunSpec, Site
from hillclimbd.model.settings import RunSettings
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.tree import Tree

_MAX_COPIES_IN_A_ROW = 5
# A blind agent costs nothing, and repeats itself by chance.
_MAX_BLIND_COPIES_IN_A_ROW = 100


@dataclass
class SearchState:
    tree: Tree
    waited_s: float = 0.0
    # Why it ended, or None if it has not.
    ending: str | None = None


class RunState:
    def __init__(self, spec: RunSpec) -> None:
        self.site = spec.site
        self.searches = {name: SearchState(Tree(spec.site.problem)) for name in spec.searches}
        self.state: State = "queued"
        self.reason: str | None = None
        self.resume_at: float | None = None
        self.halt: HaltAsked | None = None
        self.seq = 0
        self.elapsed_s = 0.0
        self.tokens = 0
        self.cost_usd = 0.0
        self.failed_calls_in_a_row = 0
        self.notices: dict[str, None] = {}

    def apply(self, event: Event) -> None:
        self.seq, self.elapsed_s = event.seq, event.elapsed_s
        if isinstance(event, OfSearch):
            self.searches[event.search].waited_s = event.waited_s
        match event:
            case StateChanged():
                self.state, self.reason, self.halt = event.state, event.reason, None
                self.resume_at = event.resume_at
            case HaltAsked():
                self.halt = event
            case Resumed():
                self._resume(event)
            case SearchEnded():
                self.searches[event.search].ending = event.reason
            case _:
                self.searches[event.search].tree.apply(event)
        if isinstance(event, AttemptEnded):
            self.tokens += event.tokens
            self.cost_usd += event.cost_usd
            self.failed_calls_in_a_row += event.is_own_failure
            if event.digest:
                self.failed_calls_in_a_row = 0
            if event.notice:
                self.notices[event.notice] = None

    @property
    def typical_call_cost_usd(self) -> float:
        trees = [search.tree for search in self.searches.values()]
        return sum(t.good_calls_usd for t in trees) / max(sum(t.good_calls for t in trees), 1)

    @property
    def best(self) -> Candidate | None:
        rank = self.site.problem.rank
        leaders = (search.tree.best for search in self.searches.values() if search.tree.best)
        return min(leaders, key=lambda leader: rank(leader.score or 0.0), default=None)

    def _resume(self, event: Resumed) -> None:
        self.site = self.site.model_copy(
            update={"settings": event.settings, "routes": event.routes}
        )
        self.failed_calls_in_a_row = 0
        for search in self.searches.values():
            search.ending = None
            search.tree.copies_in_a_row = 0


def broken_problem(state: RunState) -> str | None:
    """A verifier that succeeds on the baseline and gives no score will give none for anything."""
    for search in state.searches.values():
        baseline = search.tree.candidates.get("c000")
        if baseline and baseline.failure and baseline.failure.cause == "no_score":
            return (
                f"The baseline has no score: {baseline.failure.error}. Mend the verifier in"
                f" {state.site.source} and submit again."
            )
    return None


def budget_spent(tree: Tree, settings: RunSettings, elapsed_s: float, promised: int) -> str | None:
    """Say why a search may start no further attempt, with `promised` evaluations yet to come."""
    budget = settings.budget
    if budget.max_evaluations and tree.evaluations + promised >= budget.max_evaluations:
        return f"reached budget.max_evaluations ({budget.max_evaluations})"
    if elapsed_s >= budget.time_limit_s:
        return f"used its time budget of {format_duration(budget.time_limit_s)}"
    return None


def too_late(tree: Tree, site: Site, elapsed_s: float) -> str | None:
    """A paid call that is likely to be cut off by the end of the budget is money lost."""
    budget = site.settings.budget
    typical_s = tree.good_calls_s / max(tree.good_calls, 1)
    if tree.tokens and elapsed_s + typical_s > budget.time_limit_s + budget.grace:
        return "had too little of its time budget left for another call"
    return None


def only_copies(tree: Tree, site: Site) -> str | None:
    limit = _MAX_BLIND_COPIES_IN_A_ROW if site.blind else _MAX_COPIES_IN_A_ROW
    if tree.copies_in_a_row >= limit:
        return f"the agent's last {limit} candidates were all copies of earlier ones"
    return None
