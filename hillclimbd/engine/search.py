"""One search: keep M jobs in flight, each of which writes, scores and records a candidate."""

from functools import partial

import anyio

from hillclimb_client.errors import HillclimbError
from hillclimbd.engine.attempt import Attempt, Mixer
from hillclimbd.engine.run import Run
from hillclimbd.engine.services import Services, with_retries
from hillclimbd.engine.trial import Trial
from hillclimbd.model.events import CandidateJudged, CandidateOpened, SearchEnded
from hillclimbd.model.steps import Plant
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.state import broken_problem, budget_spent, only_copies, too_late
from hillclimbd.tasks import Signal, first_cause


class Search:
    def __init__(self, services: Services, run: Run, name: str) -> None:
        self._services = services
        self._run = run
        self._name = name
        self._state = run.state.searches[name]
        self._tree = self._state.tree
        self._waits = run.waits[name]
        self._mixer = Mixer()
        self._jobs = 0
        self._job_ended = Signal()

    async def climb(self) -> None:
        """Keep M jobs in flight until there is a reason to end."""
        if self._state.ending:
            return
        await self._score_starting_points()
        unfinished = list(self._tree.unsettled.values())
        async with anyio.create_task_group() as jobs:
            while True:
                while self._has_place() and (unfinished or self._may_start()):
                    self._jobs += 1
                    jobs.start_soon(self._job, unfinished.pop(0) if unfinished else None)
                if not self._jobs:
                    break
                await self._job_ended.wait()
        self.conclude()

    def conclude(self) -> None:
        """Record the end of the search, unless its run is only being halted."""
        if self._state.ending or self._run.state.halt:
            return
        reason = self._reason_to_end(promised=0)
        assert reason
        leftovers = [
            each.judgement("abandoned", reason="the budget ran out first", cut_short=True)
            for each in self._tree.unsettled.values()
        ]
        self._run.record(*leftovers, SearchEnded(search=self._name, reason=reason))

    def _has_place(self) -> bool:
        return self._jobs < self._run.site.settings.concurrency.parallel_agents

    def _may_start(self) -> bool:
        return not self._run.intake.closed and not self._reason_to_end(promised=self._jobs)

    def _reason_to_end(self, promised: int) -> str | None:
        site, elapsed_s = self._run.site, self._run.clock.elapsed_s
        if spent := budget_spent(self._tree, site.settings, elapsed_s, promised):
            return spent
        if self._run.purse.empty:
            return f"reached budget.max_cost_usd (${site.settings.budget.max_cost_usd:g})"
        return too_late(self._tree, site, elapsed_s) or only_copies(self._tree, site)

    async def _job(self, unfinished: Candidate | None) -> None:
        try:
            attempt = Attempt(self._services, self._run, self._name, self._mixer, unfinished)
            if candidate := await attempt.write():
                await self._score(candidate)
        except* HillclimbError as faults:
            self._run.pause_for(first_cause(faults))
        finally:
            self._jobs -= 1
            self._job_ended.fire()

    async def _score(self, candidate: Candidate) -> None:
        run, replicates = self._run, self._run.site.problem.n_replicates
        if original := self._tree.original_of(candidate):
            run.record(candidate.judgement("abandoned", reason=f"the same as {original.id}"))
            return
        if not candidate.failure:
            owner = run.owner(self._name)
            trial = Trial(
                self._services, run.uid, owner, run.site, candidate.id, replicates, self._waits
            )
            seeds = [seed for seed in range(replicates) if seed not in candidate.replicates]
            await trial.run(seeds, on_end=run.record)
        run.record(candidate.trial_judgement())

    async def _score_starting_points(self) -> None:
        """Score the baseline and the seeds first, so that a broken problem costs no agent call."""
        run = self._run
        for number, seed in enumerate([None, *range(run.spec.seed_count)]):
            name = f"c{number:03d}"
            if name not in self._tree.candidates:
                await self._plant(name, seed)
            candidate = self._tree.candidates[name]
            if candidate.settled:
                continue
            await self._score(candidate)
            if reason := broken_problem(run.state):
                run.halt("failed", reason, graceful=False)

    async def _plant(self, name: str, seed: int | None) -> None:
        run, problem = self._run, self._run.site.problem
        opened = CandidateOpened(
            search=self._name, candidate=name, operator="baseline" if seed is None else "seed"
        )
        if seed is None and not problem.baseline_file:
            run.record(opened, _without_code(opened, problem.baseline_score))
            return
        step = Plant(site=run.site, search=self._name, candidate=name, seed=seed)
        planted = await with_retries(partial(self._services.runners.call, run.uid, step))
        run.record(opened.model_copy(update=dict(planted)))


def _without_code(baseline: CandidateOpened, stated_score: float | None) -> CandidateJudged:
    candidate = Candidate.opened_by(baseline)
    if stated_score is None:
        return candidate.judgement("abandoned", reason="the problem has no baseline")
    return candidate.judgement("passing", stated_score)
