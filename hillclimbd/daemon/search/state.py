"""A run's state, built by applying its events in order. A resume replays the journal into it."""

from typing import NamedTuple

from hillclimb_client.protocol.objective import finite
from hillclimb_client.protocol.replies import ACTIVE_STATES, State, Verdict
from hillclimbd.daemon.search import guards, pairs, selection
from hillclimbd.daemon.search.concurrency import ConcurrencyController
from hillclimbd.daemon.search.lessons import Lessons
from hillclimbd.daemon.search.model_mix import ModelMix
from hillclimbd.daemon.search.same_failures import SameFailures
from hillclimbd.model import events
from hillclimbd.model.repository import CLOCK
from hillclimbd.model.routes import Route, Routes, distinct
from hillclimbd.model.run import RunContext, RunSpec
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.search.trial import Trial
from hillclimbd.strategies import strategy_for

_MOST_NOTICES = 5


class EarlierEnd(NamedTuple):
    event: events.SearchEnded
    # What its verdict was about. An end in format 1 has no verdict.
    chosen: Contender | None


class SearchState:
    def __init__(self, name: str, context: RunContext) -> None:
        self.name = name
        self.tree = Tree(context.problem)
        self.strategy = strategy_for(self.tree, context)
        self.controller = ConcurrencyController(context.settings.concurrency.usual_jobs)
        self.waited_s = 0.0
        self.end_event: events.SearchEnded | None = None
        # From when steering reopens the search until it ends again.
        self.earlier_end: EarlierEnd | None = None

    def chosen(self, context: RunContext) -> Contender | None:
        found = selection.provisional(self.tree, context)
        return found and Contender(found.candidate, found.trial)

    def reopen(self, context: RunContext) -> None:
        if self.end_event:
            chosen = self.chosen(context) if self.end_event.verdict else None
            self.earlier_end = EarlierEnd(self.end_event, chosen)
        self.end_event = None

    @property
    def verdict(self) -> Verdict | None:
        """One that ended in format 1 had no pairs."""
        ended = self.end_event if self.tree.has_result else None
        return ended.verdict or "unconfirmed" if ended else None

    def selected(self, context: RunContext) -> selection.Selected | None:
        confirmation = self.end_event.confirmation if self.end_event else None
        if not (confirmation and confirmation.winner):
            return selection.provisional(self.tree, context)
        winner = confirmation.winner, confirmation.trial
        fresh = next(e for e in confirmation.finalists if (e.candidate, e.trial) == winner)
        candidate = self.tree.candidates[fresh.candidate]
        trial = candidate.trials[fresh.trial]
        own = (each for each in trial.runs if each.seed == fresh.seed)
        run = next(own, trial.typical) if trial.runs else None
        return selection.Selected(candidate, trial, fresh.score or 0.0, run)

    def result_rank(self, result: selection.Selected) -> selection.ResultRank:
        tree, ending, baseline = self.tree, self.end_event, self.tree.baseline.trial.score
        relative_gain = None
        # A ratio to a score that is about 0 is all noise.
        if baseline and pairs.have_one_sign([baseline, *tree.baseline.trial.recent_scores]):
            unconfirmed = finite(result.trial.adjusted_score / baseline)
            ratio = ending.ratio.mean if ending and ending.ratio else unconfirmed
            relative_gain = tree.objective.relative_gain(ratio, baseline)
        return selection.ResultRank(
            score=result.score,
            stages_skipped=result.trial.stages_skipped,
            holdout=result.trial.holdout_score,
            verdict=self.verdict,
            noisy=tree.is_noisy,
            relative_gain=relative_gain,
        )

    def suspicions(self, result: selection.Selected) -> list[str]:
        if ratio := self.end_event and self.end_event.ratio:
            return list(guards.suspicions(self.tree, result.candidate, ratio.mean))
        return list(result.candidate.suspicious)

    def record_beyond(self, result: selection.Selected | None) -> events.ReplicateEnded | None:
        """Return the best single run, if that is better than the run which goes with the result."""
        if self.tree.problem.repository:  # A patch is worth nothing for one lucky run.
            return None
        record, own = self.tree.record, result.run if result else None
        if record and own and not self.tree.objective.beats(record.score or 0.0, own.score or 0.0):
            return None
        return record

    def count_result(self, trial: Trial, score: float | None, leads: bool) -> None:
        if replicates := trial.replicates.values():
            wall_s = max(each.wall_s for each in replicates)
            self.controller.saw_result(score is None, leads, wall_s)


class RunState:
    def __init__(self, spec: RunSpec) -> None:
        self.context = spec.context
        self.searches = {name: SearchState(name, spec.context) for name in spec.searches}
        self.lessons = Lessons(spec.lessons)
        self.state: State = "queued"
        self.reason: str | None = None
        self.reason_code: str | None = None
        self.resume_at: float | None = None
        self.state_since = spec.created_at
        self.halt: events.HaltAsked | None = None
        # The rest that a run goes back to, once it has measured what steering asks for.
        self.returns_to: events.StateChanged | None = None
        self._last_rest: events.StateChanged | None = None
        self.hints: dict[int, str] = {}
        self.last_hint = 0
        # By the candidate's name.
        self.rejections: dict[str, events.CandidateRejected] = {}
        self.earlier_bans = spec.bans
        self.mix = ModelMix()
        self.setup: events.SetUp | None = None
        self.seq = 0
        self.elapsed_s = 0.0
        self.tokens = 0
        self.cost_usd = 0.0
        self.doubtful_usd = 0.0
        self.failed_calls_in_a_row = 0
        self.notices: dict[str, None] = {}
        self.same_failures = SameFailures()
        # The agents and models that have answered, since their settings last changed.
        self._answered: set[tuple[str, str | None]] = set()

    def apply(self, event: events.Event) -> None:
        # Many events are kept, and pydantic's note of the fields that were given is half of each.
        event.model_fields_set.clear()
        self.seq, self.elapsed_s = event.seq, event.elapsed_s
        match event:
            case events.StateChanged():
                # Steering's work outlasts a pause that ends by itself.
                only_waits = self.returns_to and self.halt and event.resume_at
                self.state, self.reason, self.halt = event.state, event.reason, None
                self.reason_code = event.reason_code
                self.resume_at, self.state_since = event.resume_at, event.time
                if not (event.state in ACTIVE_STATES or only_waits):
                    self._last_rest, self.returns_to = event, None
                elif event.reason_code == events.STEERED:
                    self.returns_to = self._last_rest
            case events.HaltAsked():
                self.halt = event
                self.same_failures.forget()
            case events.SettingsChanged():
                self._change_settings(event)
            case events.SetUp():
                self.setup = event
                self._allow_together()
            case events.Noticed():
                self.notices[event.text] = None
            case events.HintChanged(text=None):
                del self.hints[event.number]
            case events.HintChanged():
                self.hints[event.number], self.last_hint = event.text or "", event.number
            case events.LessonsKept():
                pass  # They are for later runs.
            case _:
                self._apply_to_search(self.searches[event.search], event)

    def is_idle(self, search: SearchState) -> bool:
        """Whether it has ended, or a run that has left its rest for steering has no work for it."""
        has_work = not self.returns_to or search.tree.urgent or search.earlier_end
        return bool(search.end_event or not has_work)

    def has_worked(self, route: Route) -> bool:
        return (route.agent, route.model) in self._answered

    def candidate(self, name: str) -> Candidate:
        search, _, candidate = name.partition("/")
        return self.searches[search].tree.candidates[candidate]

    @property
    def selected(self) -> selection.Selected | None:
        results = {each: each.selected(self.context) for each in self.searches.values()}
        ranks = {search: search.result_rank(result) for search, result in results.items() if result}
        best = selection.best_result(ranks, self.context)
        return results[best] if best else None

    @property
    def leading_search(self) -> str:
        """The one that has the result, or else the first."""
        return result.candidate.search if (result := self.selected) else next(iter(self.searches))

    @property
    def typical_call_cost_usd(self) -> float:
        tallies = [search.tree.tally for search in self.searches.values()]
        return sum(t.good_calls_usd for t in tallies) / max(sum(t.good_calls for t in tallies), 1)

    def _apply_to_search(self, search: SearchState, event: events.SearchEvent) -> None:
        search.waited_s = event.waited_s
        if isinstance(event, events.SearchEnded):
            search.end_event, search.earlier_end = event, None
            search.tree.end_verdict()
            if event.verdict == "no_gain" and search.tree.is_noisy:
                self.lessons.retract_gains(search.name)
        elif isinstance(event, events.ConcurrencyChanged):
            search.controller.changed(event.to, event.automatic)
        elif isinstance(event, events.FocusChanged):
            search.tree.focus_on(search.tree.candidates[event.on] if event.on else None)
        else:
            is_addition = isinstance(event, events.CandidateOpened) and event.operator == "added"
            if is_addition or isinstance(event, events.CandidateRejected):
                search.reopen(self.context)
            was_noisy, revision = search.tree.noise.is_present, search.tree.revision
            self._learn(search, search.tree.apply(event), event)
            if search.tree.revision != revision:
                search.strategy = strategy_for(search.tree, self.context)
                self.lessons.relearn(search.name, search.tree)
            if search.tree.noise.is_present and not was_noisy:
                for each in self.searches.values():
                    each.tree.noise.is_present = True

    def _learn(
        self, search: SearchState, candidate: Candidate, event: events.CandidateEvent
    ) -> None:
        if isinstance(event, events.AttemptEnded | events.ReviewEnded):
            self.mix.saw_call(event)
            self.tokens += event.tokens
            self.cost_usd += event.cost_usd
            self.doubtful_usd += event.doubtful_usd
            if event.digest or event.usage.output:
                self._answered.add((event.agent, event.model))
        if isinstance(event, events.AttemptEnded):
            search.controller.saw_call(event)
            self.failed_calls_in_a_row += event.is_own_failure
            if event.digest:
                self.failed_calls_in_a_row = 0
            if event.notice:
                self.notices[event.notice] = None
        elif isinstance(event, events.ReplicateEnded | events.TestsEnded):
            # A candidate can be denied something new each time.
            room = max(_MOST_NOTICES - len(self.notices), 0)
            self.notices |= dict.fromkeys(event.denials[:room])
        elif isinstance(event, events.CandidateRejected) and event.root == candidate.id:
            self.rejections.pop(candidate.name, None)
            self.rejections |= {} if event.undo else {candidate.name: event}
            search.tree.end_verdict()
        elif isinstance(event, events.CandidateJudged) and candidate.settled:
            if event.withdraws is not None:
                return
            self.same_failures.observe(candidate)
            if not candidate.rejected:
                search.strategy.observe(candidate)
            if candidate.by_agent and event.trial == 0:
                self.lessons.observe(candidate, search.tree)
                gained = event.leads or Contender(candidate, candidate.trial) in search.tree.front
                search.count_result(candidate.trials[0], event.score, gained)
                if gained:
                    self.mix.saw_gain(candidate)
        elif isinstance(event, events.TrialJudged):
            trial = candidate.trials[event.trial]
            search.count_result(trial, event.score, search.tree.leads(trial))

    def _allow_together(self) -> None:
        baseline = self.setup and self.setup.baseline
        is_timed = bool(baseline and baseline.scored_by == CLOCK)
        for search in self.searches.values():
            search.tree.may_run_together = is_timed and self.context.can_share_a_core

    def _change_settings(self, event: events.SettingsChanged) -> None:
        changed = {name: getattr(event, name) for name in ("settings", "routes", "visible_gpus")}
        if _servers(event.routes) != _servers(self.context.routes) or (
            event.settings.generation != self.context.settings.generation
        ):
            self._answered.clear()
        self.context = self.context.model_copy(update=changed)
        self.failed_calls_in_a_row = 0
        self._allow_together()
        if event.reopens:
            self.returns_to = None
            for search in self.searches.values():
                search.end_event = search.earlier_end = None
                search.tree.tally.copies_in_a_row = search.tree.tally.since_best = 0
                search.strategy = strategy_for(search.tree, self.context)


def _servers(routes: Routes) -> set[tuple[str, str | None, str | None]]:
    return {(route.agent, route.model, route.base_url) for route in distinct(routes)}
