"""Measures what a trial or a verdict still lacks, and records the judgement. Skips copies."""

from dataclasses import replace

import anyio

from hillclimbd.daemon.engine.evaluator import Evaluator
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search import challenge, selection, stop_conditions, verdict
from hillclimbd.daemon.search.remeasuring import MoreRuns
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.tree import Contender
from hillclimbd.model.search.trial import Trial


class Scorer:
    def __init__(self, run: Run, search: str, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._run = run
        self._search = search
        self._tree = run.state.searches[search].tree
        # Held while the leader runs alone, which serves all the trials that wait for that.
        self._leader_runs = anyio.Lock(fast_acquire=True)

    async def score(self, candidate: Candidate, trial: Trial) -> None:
        run, tree, problem = self._run, self._tree, self._run.context.problem
        if not trial.number and (original := tree.original_of(candidate)):
            run.record(candidate.judgement("abandoned", reason=f"the same as {original.id}"))
            return
        contender, subject = Contender(candidate, trial), Subject(candidate.id, trial)
        count = problem.n_replicates
        if not (trial.failure or self._is_hopeless(contender)):
            seeds = [seed for seed in range(count) if seed not in trial.replicates]
            await self._measurer.replicates(
                subject, seeds, count > 1, run.record, lambda: self._is_hopeless(contender)
            )
        if problem.unit_tests and not (trial.failure or trial.tests):
            run.record(await self._measurer.tests(subject))
        if self._is_due_for_holdout(contender):
            await self._measurer.holdout(subject, run.record)
        await self._challenge(contender)

    async def reach_verdict(self) -> verdict.Conclusion:
        """Judge the trials whose challenges the budget cut off, and reach the verdict."""
        run, tree = self._run, self._tree
        first_trials = {each.trials[0]: each for each in tree.unsettled.values()}
        for trial, candidate in (first_trials | tree.tuning).items():
            tested = trial.tests or not tree.problem.unit_tests
            if len(trial.replicates) == tree.problem.n_replicates and tested:
                await self._challenge(Contender(candidate, trial), out_of_time=True)
        searched_s = run.clock.elapsed_s  # The verdict's share is of this, without its own time.
        while True:
            await self._run_missing_holdouts()
            at_once = self._measurer.pairs_at_once
            step = verdict.next_step(tree, run.context, searched_s, at_once)
            if isinstance(step, verdict.Conclusion):
                return step
            if isinstance(step, MoreRuns):
                await self._measure_again(step)
            else:
                run.record(*step)

    async def _challenge(self, contender: Contender, out_of_time: bool = False) -> None:
        def next_step() -> MoreRuns | challenge.Judgement:
            allowance = challenge.Allowance() if out_of_time else self._allowance()
            return challenge.next_step(self._tree, contender, allowance)

        while not contender.trial.settled:
            step = next_step()
            if not isinstance(step, MoreRuns):
                self._run.record(*step)
            elif contender in step.contenders:
                await self._measure_again(step)
            else:
                async with self._leader_runs:
                    if next_step() == step:
                        await self._measure_again(step)

    async def _measure_again(self, runs: MoreRuns) -> None:
        subjects = [Subject(candidate.id, trial) for candidate, trial in runs.contenders]
        async with anyio.create_task_group() as tasks:
            for _ in range(runs.times):
                seed = self._tree.take_seed()
                tasks.start_soon(
                    self._measurer.pair, subjects, seed, runs.purpose, self._run.record
                )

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
        ahead = trial.stages_skipped < leader.trial.stages_skipped
        return not ahead and self._tree.noise.is_hopeless(trial.scores, leader.trial.fresh_score)

    def _is_due_for_holdout(self, contender: Contender) -> bool:
        context, (candidate, trial) = self._run.context, contender
        if not context.uses_holdout or context.settings.holdout.timing != "inline" or trial.holdout:
            return False
        scored = replace(trial, score=trial.outcome(context.problem)[1])
        return self._tree.beats(scored, candidate.trial) and selection.passes_holdout_gate(
            self._tree, context, Contender(candidate, scored)
        )

    @property
    def _measurer(self) -> Measurer:
        return Measurer(self._evaluator, self._run.context, self._search)
