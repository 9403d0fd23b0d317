"""A search's tree of candidates, indexed so that no decision scans them all."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator

from hillclimb_client.protocol.objective import Rank, dominates
from hillclimbd.model import events, params
from hillclimbd.model.metrics import MEASURED
from hillclimbd.model.problem import Problem
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.front import Front
from hillclimbd.model.search.noise import Noise
from hillclimbd.model.search.ranking import Ranking
from hillclimbd.model.search.tally import Tally
from hillclimbd.model.search.trial import Trial

_RECENT = 8
_RUNS_TO_SHOW_NOISE = 5
_TUNING_HISTORY = 200
# Once this many rematches for the lead have passed, the trials still ahead are so by luck.
_REMATCHES = 5


class Tree:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.objective = problem.objective
        self.candidates: dict[str, Candidate] = {}
        self.unsettled: dict[str, Candidate] = {}
        # The tune jobs in flight.
        self.tuning: dict[Trial, Candidate] = {}
        # Trials to judge before any other: the user's own, and those that meet a new leader.
        self.urgent: dict[Trial, Candidate] = {}
        # The candidate whose trial is the leader. It is beyond a limit only if all are.
        self.best: Candidate | None = None
        self.front = Front(problem)
        self.focus: Candidate | None = None
        # The first trial to get a score from all of the evaluation.
        self.first_passed: Trial | None = None
        # The metrics that have differed between two runs of one trial.
        self.varying = set(MEASURED)
        # The best single run of a trial that passed.
        self.record: events.ReplicateEnded | None = None
        # Broken candidates that no repair has been scored for, oldest first.
        self.broken: dict[str, Candidate] = {}
        # By the id of a result, the smaller versions of its change that have been tried.
        self.trims: dict[str, list[Candidate]] = defaultdict(list)
        self.held_out: dict[Trial, Candidate] = {}
        self.recent: deque[Candidate] = deque(maxlen=_RECENT)
        self.recently_marked: deque[Candidate] = deque(maxlen=_RECENT)
        # Those that its scores come from, in the order of their first use.
        self.cpu_models: dict[str, None] = {}
        self.tally = Tally()
        self.noise = Noise(problem)
        # Whether scores are a command's running times, so that a pair can run together.
        self.may_run_together = False
        self._next_seed = self.first_verdict_seed = problem.n_replicates
        self._takes_fresh_seeds = False
        self._last_failed: tuple[Trial, int] | None = None
        self._last_varied: Trial | None = None
        # The first candidate to have each set of files and parameters.
        self._originals: dict[str, Candidate] = {}
        # Children inherit their parent's space, and with it what tuning has learnt about it.
        self._tuned: dict[str, deque[Trial]] = defaultdict(lambda: deque(maxlen=_TUNING_HISTORY))
        self._ranking: Ranking[Candidate] = Ranking()
        self._focus_ranking: Ranking[Candidate] = Ranking()
        self._trial_ranking: Ranking[Contender] = Ranking()
        self._leaders: list[Contender] = []
        # Trials that have led or joined the front, and so have had every check.
        self._checked: set[Trial] = set()
        self._rematch: Trial | None = None
        self._rematched: set[Trial] = set()
        self._rematches_left = 0
        # Rises when candidates cease to count, and what was learnt from them is outdated.
        self.revision = 0
        # Each candidate with the number of its latest change, in that order.
        self._changes: dict[Candidate, int] = {}
        self._change_numbers = itertools.count(1)

    @property
    def next_id(self) -> str:
        return f"c{len(self.candidates):03d}"

    @property
    def leader(self) -> Contender | None:
        return Contender(self.best, self.best.trial) if self.best else None

    @property
    def baseline(self) -> Contender:
        """As it was given. Tuned, it is a rival like any other."""
        return Contender(self.candidates["c000"], self.candidates["c000"].trials[0])

    @property
    def has_result(self) -> bool:
        return bool(self.best and not self.best.trial.standing.missed)

    @property
    def is_noisy(self) -> bool:
        """Whether one score against another cannot tell which program is better."""
        return self.noise.is_present and self.problem.result == "program"

    @property
    def min_gain(self) -> float:
        """A change to a repository that gains less than this share of the score has not gained."""
        return self.problem.repository.min_gain if self.problem.repository and self.is_noisy else 0

    def take_seed(self) -> int:
        """Return a seed that no run of this search has had."""
        self._next_seed += 1
        return self._next_seed - 1

    def end_verdict(self) -> None:
        self.first_verdict_seed, self.tally.verdict_s = self._next_seed, 0.0

    def noise_sample(self, trial: Trial) -> list[float]:
        """Return scores that show its noise: its own, or another's if it has had too few runs."""
        telling = trial.varies or len(trial.runs) >= _RUNS_TO_SHOW_NOISE
        return (trial if telling else self._last_varied or trial).recent_scores

    def rank(self, trial: Trial) -> Rank:
        """Further objectives decide between equal scores."""
        own = self.objective.rank(trial.adjusted_score, trial.stages_skipped, trial.standing.excess)
        return own + (self.front.losses(trial)[1:] or (math.inf,) * len(self.problem.objectives))

    def beats(self, trial: Trial, other: Trial) -> bool:
        """By more than the noise band. Any trial that passed beats one that did not."""
        if trial.score is None or other.score is None:
            return trial.score is not None
        if trial.tier != other.tier:
            return trial.tier < other.tier
        if trial.adjusted_score == other.adjusted_score and not self.is_noisy:
            own, others = self.front.losses(trial), self.front.losses(other)
            return bool(own and others) and dominates(own, others)
        return self.noise.beats(trial.adjusted_score, other.adjusted_score)

    def leads(self, trial: Trial) -> bool:
        """Whether a trial with its score takes the lead."""
        if not self.best:
            return trial.score is not None
        if trial.challenge and trial.standing.excess == self.best.trial.standing.excess:
            return trial.challenge.won
        return self.beats(trial, self.best.trial)

    def ranked(self, in_focus: bool = False) -> Iterator[Candidate]:
        """Yield what can be built on: the best first, then the least built on, then the oldest.

        With `in_focus`, keep to the user's focus, if there is one.
        """
        ranking = self._focus_ranking if in_focus and self.focus else self._ranking
        # A trial that could not be told from the leader may tie with it, and has shown nothing.
        first = self.best if self.is_noisy and self.best and self.best.written else None
        if first and (not in_focus or self.may_build_on(first)):
            yield first
        yield from (each for each in ranking if each is not first)

    def ranked_trials(self) -> Iterator[Contender]:
        """Yield all the passing trials: the best first, and then the oldest."""
        return iter(self._trial_ranking)

    def changed_since(self, change: int) -> list[tuple[Candidate, int]]:
        """Return the candidates with later changes, and their numbers, the oldest first."""
        latest_first = reversed(self._changes.items())
        return list(itertools.takewhile(lambda each: each[1] > change, latest_first))[::-1]

    def may_build_on(self, candidate: Candidate) -> bool:
        return not candidate.rejected and (candidate.in_focus or not self.focus)

    def family(self, root: Candidate) -> list[Candidate]:
        """Return a candidate and its descendants, the oldest first."""
        found = {root.id: root}
        for each in itertools.islice(self.candidates.values(), root.number, None):
            if any(parent in found for parent in each.parents):
                found[each.id] = each
        return list(found.values())

    def focus_on(self, root: Candidate | None) -> None:
        self.focus, family = root, set(self.family(root) if root else ())
        for each in self.candidates.values():
            each.in_focus = each in family
        self._focus_ranking = Ranking()
        for each in family:
            self._rank(each)

    def ancestry(self, candidate: Candidate) -> Iterator[Candidate]:
        """Yield the candidate, its parent, and so on."""
        yield candidate
        while candidate.parent:
            yield (candidate := self.candidates[candidate.parent])

    def scored_ancestor(self, candidate: Candidate) -> Candidate:
        """Return the nearest one above it that has a score, or else the baseline."""
        above = itertools.islice(self.ancestry(candidate), 1, None)
        return next((each for each in above if each.score is not None), self.baseline.candidate)

    def starting_point(self, candidate: Candidate) -> Candidate | None:
        """Return whose files the agent is given. A draft gets the baseline's, as an example."""
        if candidate.parent:
            return self.candidates[candidate.parent]
        first = next(iter(self._originals.values()), None)
        return first if first and not (first.by_agent or first.rejected) else None

    def original_of(self, candidate: Candidate) -> Candidate | None:
        """Return the earlier candidate that this one is a copy of, byte for byte."""
        original = self._originals.get(candidate.identity(candidate.trials[0]))
        if original in (None, candidate) or candidate.refused or candidate.operator == "trim":
            return None
        # The user may bring back what was rejected with its parent, or left unscored.
        is_lost = original and (original.rejected or not original.evaluated)
        return None if is_lost and candidate.operator == "added" else original

    def tuning_history(self, candidate: Candidate) -> list[Trial]:
        return [*self._tuned[params.shape(candidate.files.params or {})], candidate.trials[0]]

    def apply(self, event: events.CandidateEvent) -> Candidate:
        if isinstance(event, events.CandidateOpened):
            self._open(Candidate(event))
        self._note_change(candidate := self.candidates[event.candidate])
        if isinstance(event, events.CandidateJudged):
            self._judged(candidate, event)
            self._end_rematch()
            return candidate
        candidate.apply(event)
        match event:
            case events.AttemptEnded() | events.ReviewEnded():
                self._charge(event)
            case events.TrialOpened():
                self.tally.tune_jobs += 1
                self.tuning[trial := candidate.trials[event.trial]] = candidate
                self._tuned[params.shape(candidate.files.params or {})].append(trial)
            case events.TrialJudged():
                trial = candidate.trials[event.trial]
                self.tally.evaluations += self.tuning.pop(trial, None) is not None
                self._admit(Contender(candidate, trial))
                self._end_rematch()
            case events.CandidateRejected() if event.root == candidate.id:
                self.tally.steered += 1
                if self.focus and self.focus.rejected:
                    self.focus_on(None)
                self._rank_anew()
            case events.TestsEnded():
                self.tally.scoring_s += event.lease_s
            case events.ReplicateEnded() if event.split != "try":
                self._measured(Contender(candidate, candidate.trials[event.trial]), event)
        has_files = isinstance(
            event, events.CandidateOpened | events.AttemptEnded | events.TrialOpened
        )
        if has_files and candidate.written and not candidate.refused:
            self._originals.setdefault(candidate.identity(candidate.trials[-1]), candidate)
        return candidate

    def _note_change(self, candidate: Candidate) -> None:
        self._changes.pop(candidate, None)
        self._changes[candidate] = next(self._change_numbers)

    def _measured(self, contender: Contender, run: events.ReplicateEnded) -> None:
        tally, trial = self.tally, contender.trial
        self.cpu_models[run.cpu_model] = None
        self._next_seed = max(self._next_seed, run.seed + 1)
        if run.split != "confirm":
            tally.scoring_s += run.lease_s
        elif run.purpose == "verdict":
            tally.verdict_s += run.lease_s
        elif run.purpose:
            tally.remeasuring_s += run.lease_s
            tally.repeats += run.purpose == "repeat"
        if run.discarded or (run.split == "holdout" and run.purpose):
            return
        if run.split == "holdout":
            self.held_out[trial] = contender.candidate
        elif run.score is None:
            if run.purpose:
                self._excuse_failure(trial, run)
        else:
            self._takes_fresh_seeds |= run.split == "confirm"
            if trial.varies:
                self.noise.is_present, self._last_varied = True, trial
            if len(trial.runs) == max(self.problem.n_replicates, 2):
                self.noise.add([each.score or 0.0 for each in trial.runs])
            first = trial.runs[0].metrics
            self.varying.update(n for n, value in run.metrics.items() if value != first.get(n))
            if self._counts(contender):
                self._keep_record(trial, [run])

    def _excuse_failure(self, trial: Trial, run: events.ReplicateEnded) -> None:
        """Take back a failure on a fresh seed that may be the verifier's own."""
        # The two runs of a pair are recorded one after the other.
        rival, self._last_failed = self._last_failed, (trial, run.seed)
        if rival and rival[1] == run.seed:
            excused = [trial, rival[0]]
        elif trial is self.baseline.trial or not self._takes_fresh_seeds:
            # Only pairs can tell now whose fault it is.
            excused, self.noise.is_present = [trial], True
        else:
            return
        for each in excused:
            each.fresh_failures = [f for f in each.fresh_failures if f.seed != run.seed]

    def _keep_record(self, trial: Trial, runs: list[events.ReplicateEnded]) -> None:
        if trial.standing.missed:
            return
        self.record = min(
            filter(None, [self.record, *runs]),
            key=lambda each: self.objective.rank(each.score or 0.0, each.stages_skipped),
        )

    def _charge(self, call: events.AttemptEnded | events.ReviewEnded) -> None:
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
        if candidate.operator == "added":
            self.urgent[candidate.trial] = candidate
            self.tally.steered += 1
        if candidate.parent is None:
            return
        if candidate.operator == "trim":
            self.trims[candidate.parent].append(candidate)
        parent = self.candidates[candidate.parent]
        for each in map(self.candidates.__getitem__, candidate.parents):
            candidate.rejected |= each.rejected
            candidate.in_focus |= each.in_focus
        parent.children += 1
        parent.live_children += 1
        self._rank(parent)
        self._note_change(parent)
        if candidate.operator == "debug":
            parent.repairs += 1
            candidate.repairs = parent.repairs

    def _judged(self, candidate: Candidate, verdict: events.CandidateJudged) -> None:
        trial = candidate.trials[verdict.trial]
        was_settled, had_score = trial.settled, candidate.score is not None
        is_beyond_after_all = was_settled and verdict.missed and not trial.standing.missed
        if verdict.withdraws is not None:
            candidate.trials[verdict.withdraws].score = None
        candidate.apply(verdict)
        if candidate.settled and candidate.id in self.unsettled:
            del self.unsettled[candidate.id]
            self._settle(candidate)
        if candidate.settled and not was_settled:
            self._admit(Contender(candidate, trial))
        self._rank(candidate)
        if verdict.withdraws is not None or is_beyond_after_all:
            self._rank_anew()
        elif had_score and candidate.score is None:
            self._index_all()
        if verdict.leads:
            self._leaders.append(Contender(candidate, trial))
            self._checked.add(trial)
            self.best = candidate
            self.tally.since_best = self.tally.since_change = self.tally.unclear_since_best = 0

    def _rank_anew(self) -> None:
        """Go back to the best former leader that counts. Any trial ahead must earn the lead."""
        former = (
            each
            for each in reversed(self._leaders)
            if each.trial.score is not None and not each.candidate.rejected
        )
        leader = min(former, key=lambda each: self.rank(each.trial), default=None)
        before, self.best = self.best, leader and leader.candidate
        if leader:
            leader.candidate.go_back_to(leader.trial)
            self._note_change(leader.candidate)
        if self.best is not before:
            self.tally.since_best = self.tally.since_change = 0
        self._index_all()
        self._rematched, self._rematches_left = set(), _REMATCHES
        if not self._rematch:
            self._begin_rematch()

    def _begin_rematch(self) -> None:
        """Have the best trial judged again that was kept from the lead or the front."""
        for candidate, trial in self._trial_ranking:
            is_ahead = not self.best or self.beats(trial, self.best.trial)
            is_due = (is_ahead and self._rematches_left > 0) or self.front.admits(trial)
            if is_due and trial not in self._rematched:
                self._rematch, self.urgent[trial], trial.settled = trial, candidate, False
                self._rematched.add(trial)
                return

    def _end_rematch(self) -> None:
        if (trial := self._rematch) and trial.settled:
            if trial.score is None or trial.standing.missed:
                self._index_all()
            else:
                self._rematches_left -= 1
            self._rematch = None
            self._begin_rematch()

    def _index_all(self) -> None:
        self.revision += 1
        self._ranking, self._focus_ranking, self._trial_ranking = Ranking(), Ranking(), Ranking()
        self.front, self.record = Front(self.problem), None
        for candidate in self.candidates.values():
            self._rank(candidate)
            for each in (Contender(candidate, trial) for trial in candidate.trials):
                if self._index(each) and each.trial in self._checked:
                    self.front.offer(each)

    def _settle(self, candidate: Candidate) -> None:
        tally, evaluated = self.tally, candidate.evaluated and candidate.operator != "trim"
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
            tally.living_drafts += candidate.operator == "debug" and self._repairs_draft(candidate)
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

    def _repairs_draft(self, candidate: Candidate) -> bool:
        while candidate.operator == "debug" and candidate.parent:
            candidate = self.candidates[candidate.parent]
        return candidate.operator == "draft"

    def _admit(self, contender: Contender) -> None:
        """Take in a trial that has just been judged."""
        trial = contender.trial
        self.urgent.pop(trial, None)
        if self._index(contender) and self.front.offer(contender):
            self.tally.since_best = self.tally.since_change = 0
        if contender in self.front:
            self._checked.add(trial)
        if trial.score is not None and trial.runs and not trial.stages_skipped:
            self.first_passed = self.first_passed or trial
        if challenge := trial.challenge:
            self.tally.unclear_since_best += challenge.outcome == "unclear" and challenge.pairs > 0

    def _index(self, contender: Contender) -> bool:
        """Return whether it counts."""
        if not self._counts(contender):
            return False
        self._trial_ranking.place(contender, self.rank(contender.trial))
        self._keep_record(contender.trial, contender.trial.runs)
        return True

    def _rank(self, candidate: Candidate) -> None:
        counts = self._counts(Contender(candidate, candidate.trial))
        rank = (*self.rank(candidate.trial), candidate.children, candidate.number)
        for ranking in self._ranking, *[self._focus_ranking] * candidate.in_focus:
            ranking.place(candidate, rank if counts else None)

    def _counts(self, contender: Contender) -> bool:
        candidate, trial = contender
        passed = trial.settled and trial.score is not None and candidate.score is not None
        return passed and candidate.written and not candidate.rejected
