"""Measures what a trial or a verdict still lacks, and records the judgement. Skips copies."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import anyio

from hillclimbd.daemon.engine.build_folders import Key, key_of
from hillclimbd.daemon.engine.candidate_source import CandidateSource
from hillclimbd.daemon.engine.evaluator import Evaluator
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search import (
    challenge,
    guards,
    limits,
    selection,
    stop_conditions,
    trimming,
    verdict,
)
from hillclimbd.daemon.search.challenge import Judgement
from hillclimbd.daemon.search.remeasuring import MoreRuns
from hillclimbd.model.events import CandidateJudged, CandidateOpened
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.trial import Trial


class Scorer:
    def __init__(
        self, run: Run, search: str, source: CandidateSource, evaluator: Evaluator
    ) -> None:
        self._evaluator = evaluator
        self._source = source
        self._run = run
        self._search = search
        self._tree = run.state.searches[search].tree
        # Held while the leader runs alone, which serves all the trials that wait for that.
        self._leader_runs = anyio.Lock(fast_acquire=True)

    async def score(self, candidate: Candidate, trial: Trial) -> None:
        run, contender = self._run, Contender(candidate, trial)
        if candidate.refused:
            run.record(candidate.judgement("buggy", reason=candidate.refused))
        elif not trial.number and (original := self._tree.original_of(candidate)):
            run.record(candidate.judgement("abandoned", reason=f"the same as {original.id}"))
        else:
            building = run.build_folders.scoring(self._key(contender))
            async with building if self._tree.problem.repository else nullcontext():
                await self._measure(contender)
                await self._challenge(contender)

    async def score_urgent(self) -> None:
        """One at a time, so that each meets the leader that the one before has left."""
        while self._tree.urgent and not self._run.state.halt:
            trial, candidate = next(iter(self._tree.urgent.items()))
            if candidate.origin.stored_as and not candidate.evaluated:
                await self._source.copy_starting_point(candidate.id, candidate.origin.stored_as)
            await self.score(candidate, trial)

    async def trim(self) -> None:
        """Make the result's change to a repository as small as it can be without loss."""
        run, tree = self._run, self._tree
        while step := trimming.next_step(tree, run.context, run.clock.elapsed_s):
            if isinstance(step, CandidateOpened):
                run.record(step.model_copy(update=dict(await self._source.trim(step))))
                continue
            smaller, whole = Contender(step, step.trials[0]), trimming.untrimmed(tree, step)
            keys = map(self._key, (smaller, Contender(whole, whole.trial)))
            with run.build_folders.keeping(*keys):
                await self._measure(smaller)
                while not step.settled:
                    found = trimming.judge(tree, run.context, smaller, run.clock.elapsed_s)
                    if isinstance(found, MoreRuns):
                        await self._measure_again(found)
                    elif isinstance(found, Candidate):
                        await self._source.review(found)
                        if run.state.halt:
                            return
                        if not found.review:
                            reason = "it could not be reviewed"
                            run.record(found.judgement("abandoned", reason=reason))
                            return
                    else:
                        run.record(*found)

    async def settle_cut_off_trials(self) -> None:
        """Judge the trials whose challenges the budget cut off."""
        tree = self._tree
        first_trials = {
            c.trials[0]: c for c in tree.unsettled.values() if c.operator not in ("trim", "added")
        }
        for trial, candidate in (first_trials | tree.tuning).items():
            tested = trial.tests or not tree.problem.has_tests
            if len(trial.replicates) == tree.problem.n_replicates and tested:
                await self._challenge(Contender(candidate, trial), out_of_time=True)

    async def reach_verdict(self) -> verdict.Conclusion | None:
        """Return None if the leader changes meanwhile, or may be about to."""
        run, tree, search = self._run, self._tree, self._run.state.searches[self._search]
        searched_s = run.clock.elapsed_s  # The verdict's share is of this, without its own time.
        leader = tree.leader
        while True:
            await self._run_missing_holdouts()
            if tree.urgent or tree.leader != leader:
                return None
            if search.earlier_end and search.earlier_end.chosen == search.chosen(run.context):
                return verdict.Conclusion.of(search.earlier_end.event)
            at_once = self._measurer.pairs_at_once
            step = verdict.next_step(tree, run.context, searched_s, at_once)
            if isinstance(step, verdict.Conclusion):
                return step
            if isinstance(step, MoreRuns):
                await self._measure_again(step)
            else:
                run.record(*step)

    async def _measure(self, contender: Contender) -> None:
        run, problem, (candidate, trial) = self._run, self._tree.problem, contender
        subject, count = Subject(candidate.id, trial), problem.n_replicates
        # A repository's baseline has passed its tests in the check before the search.
        needs_tests = problem.has_tests and not (
            problem.repository and contender == self._tree.baseline
        )
        if needs_tests and problem.repository and not trial.tests:
            run.record(await self._measurer.tests(subject))
        if not (trial.failure or trial.failed_tests or self._is_hopeless(contender)):
            seeds = [seed for seed in range(count) if seed not in trial.replicates]
            await self._measurer.replicates(
                subject, seeds, count > 1, run.record, lambda: self._is_hopeless(contender)
            )
        if needs_tests and not (trial.failure or trial.tests):
            run.record(await self._measurer.tests(subject))
        if self._is_due_for_holdout(contender):
            await self._measurer.holdout(subject, run.record)

    async def _challenge(self, contender: Contender, out_of_time: bool = False) -> None:
        def next_step() -> MoreRuns | Judgement:
            allowance = challenge.Allowance() if out_of_time else self._allowance()
            return challenge.next_step(self._tree, contender, allowance)

        while not contender.trial.settled:
            step = next_step()
            if not isinstance(step, MoreRuns):
                if not await self._record_if_guards_allow(contender, step):
                    return
            elif contender in step.contenders:
                await self._measure_again(step)
            else:
                async with self._leader_runs:
                    if next_step() == step:
                        await self._measure_again(step)

    async def _record_if_guards_allow(self, contender: Contender, judgement: Judgement) -> bool:
        """Record it, or else take one step of a repository's guards. Return False on a halt."""
        run, tree, judged = self._run, self._tree, judgement[-1]
        leader, repository = tree.leader, tree.problem.repository
        scored = replace(contender.trial)
        scored.settle(judged)
        leads = isinstance(judged, CandidateJudged) and judged.leads
        if (
            repository
            and leader
            and not contender.candidate.rejected
            and (leads or tree.front.admits(scored))
        ):
            step = guards.next_step(
                tree, run.context, contender, scored.adjusted_score if leads else None
            )
            if isinstance(step, MoreRuns):
                await self._measure_again(step)
                return True
            if isinstance(step, Candidate):
                await self._source.review(step)
                if step.review or run.state.halt:
                    return bool(step.review)
                run.notice(f"{step.name} was not reviewed: no call succeeded within the cap.")
            elif step:
                judgement = challenge.judgement(tree, contender, None, failed_guard=step)
            if repository.profile and not isinstance(step, str):
                await self._measurer.profile(Subject(contender.candidate.id, contender.trial))
            if tree.leader != leader or contender.candidate.rejected:  # It is judged anew.
                return True
        run.record(*judgement)
        return True

    async def _measure_again(self, runs: MoreRuns) -> None:
        subjects = [Subject(candidate.id, trial) for candidate, trial in runs.contenders]
        async with anyio.create_task_group() as tasks:
            for _ in range(runs.times):
                seed = self._tree.take_seed()
                pair = partial(self._measurer.pair, split=runs.split, together=runs.together)
                tasks.start_soon(pair, subjects, seed, runs.purpose, self._run.record)

    async def _run_missing_holdouts(self) -> None:
        context = self._run.context
        contenders = selection.holdout_trials(self._tree, context) if context.uses_holdout else []
        async with anyio.create_task_group() as tasks:
            for candidate, trial in (each for each in contenders if not each.trial.holdout):
                subject = Subject(candidate.id, trial)
                tasks.start_soon(self._measurer.holdout, subject, self._run.record)

    def _allowance(self) -> challenge.Allowance:
        run = self._run
        progress = stop_conditions.progress(run.state, self._tree, run.clock.elapsed_s)
        at_once = self._measurer.pairs_at_once
        return challenge.Allowance.of(self._tree, run.context.settings.budget, progress, at_once)

    def _is_hopeless(self, contender: Contender) -> bool:
        """Whether racing drops its remaining replicates."""
        candidate, trial = contender
        leader = self._tree.leader
        if not (self._tree.problem.racing and leader and (candidate.by_agent or trial.number)):
            return False
        # With limits or further objectives, a worse score may yet count.
        ahead = (
            trial.stages_skipped < leader.trial.stages_skipped
            or leader.trial.standing.missed
            or self._tree.problem.objectives
        )
        return not ahead and self._tree.noise.is_hopeless(trial.scores, leader.trial.fresh_score)

    def _is_due_for_holdout(self, contender: Contender) -> bool:
        context, (candidate, trial) = self._run.context, contender
        if not context.uses_holdout or context.settings.holdout.timing != "inline" or trial.holdout:
            return False
        standing = limits.at_best(self._tree, contender)
        scored = replace(trial, score=trial.outcome(context.problem)[1], standing=standing)
        return self._tree.beats(scored, candidate.trial) and selection.passes_holdout_gate(
            self._tree, context, Contender(candidate, scored)
        )

    def _key(self, contender: Contender) -> Key:
        return key_of(self._search, contender.candidate.id, contender.trial.number)

    @property
    def _measurer(self) -> Measurer:
        return Measurer(self._evaluator, self._run.context, self._search)
