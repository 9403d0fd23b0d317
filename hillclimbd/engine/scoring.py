"""Taking a trial to its verdict, and a search to its result. Both go on from the journal."""

import anyio

from hillclimbd.engine.cluster import Cluster
from hillclimbd.engine.run import Run
from hillclimbd.engine.services import Services
from hillclimbd.engine.trial import Measurer
from hillclimbd.model.findings import Confirmation
from hillclimbd.search import selection
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.tree import Entrant
from hillclimbd.search.trial import Trial


class Scorer:
    def __init__(self, services: Services, run: Run, search: str, cluster: Cluster | None) -> None:
        self._cluster = cluster
        self._services = services
        self._run = run
        self._search = run.state.searches[search]
        self._tree = self._search.tree

    async def score(self, candidate: Candidate, trial: Trial) -> None:
        run, tree, problem = self._run, self._tree, self._run.site.problem
        if not trial.number and (original := tree.original_of(candidate)):
            run.record(candidate.judgement("abandoned", reason=f"the same as {original.id}"))
            return

        def hopeless() -> bool:
            racing = problem.racing and (candidate.by_agent or trial.number)
            best = tree.best.score if racing and tree.best else None
            return best is not None and tree.noise.is_hopeless(trial.scores, best)

        measurer, count = self._measurer(candidate, trial), problem.n_replicates
        if not (trial.failure or hopeless()):
            seeds = [seed for seed in range(count) if seed not in trial.replicates]
            await measurer.replicates("validation", seeds, count > 1, run.record, hopeless)
        if problem.unit_tests and not (trial.failure or trial.tests):
            run.record(await measurer.tests())
        if self._is_due_for_holdout(candidate, trial):
            await measurer.holdout(run.record)
        run.record(*tree.judge(candidate, trial))

    async def finish(self) -> Confirmation | None:
        """Run the holdouts that are missing, and measure the finalists on fresh seeds."""
        run, tree, seeds = self._run, self._tree, self._search.fresh_seeds
        async with anyio.create_task_group() as tasks:
            if run.site.uses_holdout:
                for entrant in selection.holdout_entrants(tree, run.site):
                    tasks.start_soon(self._hold_out, *entrant)
            for entrant in selection.finalists(tree):
                tasks.start_soon(self._measure_again, *entrant, seeds)
        return selection.confirm(tree, run.site, seeds)

    def _is_due_for_holdout(self, candidate: Candidate, trial: Trial) -> bool:
        site = self._run.site
        if not site.uses_holdout or site.settings.holdout.timing != "inline" or trial.holdout:
            return False
        _, score, _ = trial.verdict(site.problem.n_replicates)
        return (
            score is not None
            and self._tree.noise.beats(score, candidate.score)
            and selection.passes_holdout_gate(self._tree, site, Entrant(candidate, trial), score)
        )

    async def _hold_out(self, candidate: Candidate, trial: Trial) -> None:
        if not trial.holdout:
            await self._measurer(candidate, trial).holdout(self._run.record)

    async def _measure_again(self, candidate: Candidate, trial: Trial, seeds: range) -> None:
        done = trial.confirmations
        if all(done[seed].score is not None for seed in seeds if seed in done):
            missing = [seed for seed in seeds if seed not in done]
            measurer = self._measurer(candidate, trial)
            await measurer.replicates("confirm", missing, True, self._run.record)

    def _measurer(self, candidate: Candidate, trial: Trial) -> Measurer:
        run, search = self._run, self._search.name
        return Measurer(
            self._services,
            run.uid,
            run.owner(search),
            run.site,
            run.waits[search],
            candidate.id,
            trial.number,
            trial.values,
            self._cluster,
        )
