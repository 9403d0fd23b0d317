"""One search's candidates, with the indexes that keep each decision independent of their number."""

import bisect
from collections import deque
from collections.abc import Iterator

from hillclimbd.model.events import AttemptEnded, CandidateJudged, CandidateOpened, ReplicateEnded
from hillclimbd.model.problem import Problem
from hillclimbd.search.candidate import Candidate

_RECENT = 8


class Tree:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.candidates: dict[str, Candidate] = {}
        self.unsettled: dict[str, Candidate] = {}
        self.best: Candidate | None = None
        # The first candidate to have each set of files.
        self.originals: dict[str, Candidate] = {}
        # Broken candidates that no repair has been scored for, oldest first.
        self.broken: dict[str, Candidate] = {}
        self.recent: deque[Candidate] = deque(maxlen=_RECENT)
        self.recently_marked: deque[Candidate] = deque(maxlen=_RECENT)
        self.evaluations = 0
        self.tokens = 0
        self.cost_usd = 0.0
        # The calls that wrote a candidate, with their time and cost.
        self.good_calls = 0
        self.good_calls_s = 0.0
        self.good_calls_usd = 0.0
        self.copies_in_a_row = 0
        # Drafts that are pending or passing, or whose repair passed.
        self.living_drafts = 0
        self._ranking: list[tuple[float, int, int, str]] = []

    @property
    def next_id(self) -> str:
        return f"c{len(self.candidates):03d}"

    def ranked(self) -> Iterator[Candidate]:
        """Yield what can be built on: the best first, then the least built on, then the oldest."""
        return (self.candidates[entry[-1]] for entry in self._ranking)

    def starting_point(self, candidate: Candidate) -> Candidate | None:
        """Return whose files the agent is given. A draft gets the baseline's, as an example."""
        if candidate.parent:
            return self.candidates[candidate.parent]
        first = next(iter(self.originals.values()), None)
        return first if first and not first.by_agent else None

    def original_of(self, candidate: Candidate) -> Candidate | None:
        """Return the earlier candidate that this one is a copy of, byte for byte."""
        original = self.originals.get(candidate.digest or "")
        return None if original is candidate else original

    def apply(
        self, event: CandidateOpened | AttemptEnded | ReplicateEnded | CandidateJudged
    ) -> None:
        if isinstance(event, CandidateOpened):
            candidate = Candidate.opened_by(event)
            self._open(candidate)
        else:
            candidate = self.candidates[event.candidate]
            candidate.apply(event)
        if isinstance(event, AttemptEnded):
            self._charge(event)
        if candidate.digest:
            self.originals.setdefault(candidate.digest, candidate)
        if candidate.settled and candidate.id in self.unsettled:
            del self.unsettled[candidate.id]
            self._settle(candidate)

    def _charge(self, call: AttemptEnded) -> None:
        self.tokens += call.tokens
        self.cost_usd += call.cost_usd
        if call.digest:
            self.good_calls += 1
            self.good_calls_s += call.ended_at - call.started_at
            self.good_calls_usd += call.cost_usd

    def _open(self, candidate: Candidate) -> None:
        self.candidates[candidate.id] = self.unsettled[candidate.id] = candidate
        self.living_drafts += candidate.operator == "draft"
        if candidate.parent is None:
            return
        parent = self.candidates[candidate.parent]
        if ranked := parent.status == "passing":
            del self._ranking[bisect.bisect_left(self._ranking, self._entry(parent))]
        parent.children += 1
        parent.live_children += 1
        if ranked:
            bisect.insort(self._ranking, self._entry(parent))
        if candidate.operator == "debug":
            parent.repairs += 1
            candidate.repairs = parent.repairs

    def _settle(self, candidate: Candidate) -> None:
        evaluated = bool(candidate.replicates)
        is_copy = self.original_of(candidate) is not None
        self.recent.append(candidate)
        if candidate.oversubscribed:
            self.recently_marked.append(candidate)
        if candidate.by_agent:
            self.evaluations += evaluated
            self.copies_in_a_row = self.copies_in_a_row + 1 if is_copy else 0

        if candidate.status == "passing":
            self._rank(candidate)
            self.living_drafts += candidate.operator == "debug" and self._mends_draft(candidate)
        else:
            self.living_drafts -= candidate.operator == "draft"
            if evaluated:
                self.broken[candidate.id] = candidate

        if candidate.parent:
            parent = self.candidates[candidate.parent]
            parent.live_children -= 1
            parent.copies_in_a_row = parent.copies_in_a_row + 1 if is_copy else 0
            if evaluated:
                self.broken.pop(parent.id, None)

    def _rank(self, candidate: Candidate) -> None:
        # A tie keeps the earlier best.
        if self.best is None or self._entry(candidate)[0] < self._entry(self.best)[0]:
            self.best = candidate
        if candidate.digest:
            bisect.insort(self._ranking, self._entry(candidate))

    def _mends_draft(self, candidate: Candidate) -> bool:
        while candidate.operator == "debug" and candidate.parent:
            candidate = self.candidates[candidate.parent]
        return candidate.operator == "draft"

    def _entry(self, candidate: Candidate) -> tuple[float, int, int, str]:
        assert candidate.score is not None
        rank = self._problem.rank(candidate.score)
        return rank, candidate.children, candidate.number, candidate.id
