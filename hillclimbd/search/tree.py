"""One search's candidates, with the indexes that keep each decision independent of their number."""

import bisect
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hillclimbd.model import params
from hillclimbd.model.events import (
    AttemptEnded,
    CandidateEvent,
    CandidateJudged,
    CandidateOpened,
    ReplicateEnded,
    TrialJudged,
    TrialOpened,
)
from hillclimbd.model.problem import Problem
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.noise import Noise
from hillclimbd.search.trial import Trial

_RECENT = 8
_TUNING_HISTORY = 200


class Entrant(NamedTuple):
    candidate: Candidate
    trial: Trial


@dataclass
class Tally:
    evaluations: int = 0
    attempts: int = 0
    tune_jobs: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    # The calls that wrote a candidate, with their time and cost.
    good_calls: int = 0
    good_calls_s: float = 0.0
    good_calls_usd: float = 0.0
    copies_in_a_row: int = 0
    # Finished attempts since the last new best; and since that or the last change of approach.
    since_best: int = 0
    since_change: int = 0
    # Drafts that are pending or passing, or whose repair passed.
    living_drafts: int = 0


class Tree:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.candidates: dict[str, Candidate] = {}
        self.unsettled: dict[str, Candidate] = {}
        # The tune jobs in flight.
        self.tuning: dict[Trial, Candidate] = {}
        # The champion: the last candidate to beat the one before it by more than the noise band.
        self.best: Candidate | None = None
        # Broken candidates that no repair has been scored for, oldest first.
        self.broken: dict[str, Candidate] = {}
        self.held_out: dict[Trial, Candidate] = {}
        self.recent: deque[Candidate] = deque(maxlen=_RECENT)
        self.recently_marked: deque[Candidate] = deque(maxlen=_RECENT)
        # Those that its scores come from, in the order of their first use.
        self.cpu_models: dict[str, None] = {}
        self.tally = Tally()
        self.noise = Noise(problem)
        # The first candidate to have each set of files and parameters.
        self._originals: dict[str, Candidate] = {}
        # Children inherit their parent's space, and with it what tuning has learnt about it.
        self._tuned: dict[str, deque[Trial]] = defaultdict(lambda: deque(maxlen=_TUNING_HISTORY))
        # The best are last, because that is where a search inserts and removes.
        self._ranking: list[tuple[float, int, int, str]] = []
        self._trial_ranking: list[Entrant] = []

    @property
    def next_id(self) -> str:
        return f"c{len(self.candidates):03d}"

    def ranked(self) -> Iterator[Candidate]:
        """Yield what can be built on: the best first, then the least built on, then the oldest."""
        return (self.candidates[entry[-1]] for entry in reversed(self._ranking))

    def ranked_trials(self) -> Iterator[Entrant]:
        """Yield all the passing trials: the best first, and then the oldest."""
        return reversed(self._trial_ranking)

    def starting_point(self, candidate: Candidate) -> Candidate | None:
        """Return whose files the agent is given. A draft gets the baseline's, as an example."""
        if candidate.parent:
            return self.candidates[candidate.parent]
        first = next(iter(self._originals.values()), None)
        return first if first and not first.by_agent else None

    def original_of(self, candidate: Candidate) -> Candidate | None:
        """Return the earlier candidate that this one is a copy of, byte for byte."""
        original = self._originals.get(candidate.identity(candidate.trials[0]))
        return None if original is candidate else original

    def tuning_history(self, candidate: Candidate) -> list[Trial]:
        return [*self._tuned[params.shape(candidate.files.params or {})], candidate.trials[0]]

    def judge(self, candidate: Candidate, trial: Trial) -> list[CandidateJudged | TrialJudged]:
        """Return the verdicts that follow from a trial that has nothing more to run."""
        status, score, reason = trial.verdict(self.problem.n_replicates)
        verdicts: list[CandidateJudged | TrialJudged] = []
        if trial.number:
            about = {"search": candidate.search, "candidate": candidate.id, "trial": trial.number}
            outcome = {"status": status, "score": score, "reason": reason}
            verdicts.append(TrialJudged.model_validate(about | outcome))
        if not trial.number or (score is not None and self.noise.beats(score, candidate.score)):
            verdict = candidate.judgement(status, score, reason)
            verdicts.append(
                verdict.model_copy(update={"trial": trial.number, "leads": self.leads(score)})
            )
        return verdicts

    def apply(self, event: CandidateEvent) -> Candidate:
        if isinstance(event, CandidateOpened):
            self._open(Candidate(event))
        candidate = self.candidates[event.candidate]
        if isinstance(event, CandidateJudged):
            self._judged(candidate, event)
            return candidate
        candidate.apply(event)
        if isinstance(event, ReplicateEnded) and event.split != "try":
            self.cpu_models[event.cpu_model] = None
        match event:
            case AttemptEnded():
                self._charge(event)
            case TrialOpened():
                self.tally.tune_jobs += 1
                self.tuning[trial := candidate.trials[event.trial]] = candidate
                self._tuned[params.shape(candidate.files.params or {})].append(trial)
            case TrialJudged():
                self.tally.evaluations += 1
                del self.tuning[candidate.trials[event.trial]]
                self._rank_trial(Entrant(candidate, candidate.trials[event.trial]))
            case ReplicateEnded(split="holdout", discarded=False):
                self.held_out[candidate.trials[event.trial]] = candidate
            case ReplicateEnded(split="validation", discarded=False):
                scores = candidate.trials[event.trial].scores
                if len(scores) == self.problem.n_replicates:
                    self.noise.add(scores)
        if candidate.written and isinstance(event, CandidateOpened | AttemptEnded | TrialOpened):
            self._originals.setdefault(candidate.identity(candidate.trials[-1]), candidate)
        return candidate

    def leads(self, score: float | None) -> bool:
        return score is not None and self.noise.beats(score, self.best.score if self.best else None)

    def _charge(self, call: AttemptEnded) -> None:
        self.tally.tokens += call.tokens
        self.tally.cost_usd += call.cost_usd
        if call.digest:
            self.tally.good_calls += 1
            self.tally.good_calls_s += call.ended_at - call.started_at
            self.tally.good_calls_usd += call.cost_usd

    def _open(self, candidate: Candidate) -> None:
        self.candidates[candidate.id] = self.unsettled[candidate.id] = candidate
        self.tally.attempts += candidate.by_agent
        self.tally.living_drafts += candidate.operator == "draft"
        if candidate.origin.pivot:
            self.tally.since_change = 0
        if candidate.parent is None:
            return
        parent = self.candidates[candidate.parent]
        self._unrank(parent)
        parent.children += 1
        parent.live_children += 1
        self._rank(parent)
        if candidate.operator == "debug":
            parent.repairs += 1
            candidate.repairs = parent.repairs

    def _judged(self, candidate: Candidate, verdict: CandidateJudged) -> None:
        self._unrank(candidate)
        candidate.apply(verdict)
        self._rank(candidate)
        if candidate.settled and candidate.id in self.unsettled:
            del self.unsettled[candidate.id]
            self._settle(candidate)
            self._rank_trial(Entrant(candidate, candidate.trials[0]))
        if verdict.leads:
            self.best = candidate
            self.tally.since_best = self.tally.since_change = 0

    def _settle(self, candidate: Candidate) -> None:
        tally, evaluated = self.tally, bool(candidate.trial.replicates)
        is_copy = self.original_of(candidate) is not None
        self.recent.append(candidate)
        if candidate.trial.oversubscribed:
            self.recently_marked.append(candidate)
        if candidate.by_agent:
            tally.evaluations += evaluated
            tally.copies_in_a_row = tally.copies_in_a_row + 1 if is_copy else 0
            tally.since_best += 1
            tally.since_change += 1

        if candidate.status == "passing":
            tally.living_drafts += candidate.operator == "debug" and self._mends_draft(candidate)
        else:
            tally.living_drafts -= candidate.operator == "draft"
            if evaluated:
                self.broken[candidate.id] = candidate

        if candidate.parent:
            parent = self.candidates[candidate.parent]
            parent.live_children -= 1
            parent.copies_in_a_row = parent.copies_in_a_row + 1 if is_copy else 0
            if evaluated:
                self.broken.pop(parent.id, None)

    def _mends_draft(self, candidate: Candidate) -> bool:
        while candidate.operator == "debug" and candidate.parent:
            candidate = self.candidates[candidate.parent]
        return candidate.operator == "draft"

    def _rank_trial(self, entrant: Entrant) -> None:
        if entrant.trial.score is not None and entrant.candidate.written:
            rank = self.problem.rank
            bisect.insort_left(
                self._trial_ranking, entrant, key=lambda each: -rank(each.trial.score or 0.0)
            )

    def _rank(self, candidate: Candidate) -> None:
        if entry := self._entry(candidate):
            bisect.insort(self._ranking, entry)

    def _unrank(self, candidate: Candidate) -> None:
        if entry := self._entry(candidate):
            del self._ranking[bisect.bisect_left(self._ranking, entry)]

    def _entry(self, candidate: Candidate) -> tuple[float, int, int, str] | None:
        if candidate.score is None or not candidate.written:
            return None
        rank = self.problem.rank(candidate.score)
        return -rank, -candidate.children, -candidate.number, candidate.id
