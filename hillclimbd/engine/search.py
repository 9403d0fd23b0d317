"""One search: take a slot, choose, write, lease, score, record."""

from dataclasses import dataclass
from functools import partial

import anyio

from hillclimb_client.errors import HillclimbError
from hillclimbd.engine.run import Run
from hillclimbd.engine.services import Services, with_retries
from hillclimbd.engine.trial import Trial
from hillclimbd.model.events import AttemptEnded, CandidateJudged, CandidateOpened, SearchEnded
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.steps import Attempt, Pinned, Plant
from hillclimbd.search import greedy
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.prompts import write_prompt
from hillclimbd.search.state import budget_spent, only_copies
from hillclimbd.tasks import Signal, first_cause

_MAX_FAILED_CALLS_IN_A_ROW = 5
_FIRST_BACKOFF_S = 0.25


@dataclass
class _Job:
    # None until the job has a slot, so that the choice sees the latest scores.
    candidate: Candidate | None


class Search:
    def __init__(self, services: Services, run: Run, name: str) -> None:
        self._services = services
        self._run = run
        self._name = name
        self._state = run.state.searches[name]
        self._tree = self._state.tree
        self._waits = run.waits[name]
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
                    jobs.start_soon(self._job, _Job(unfinished.pop(0) if unfinished else None))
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
            each.judgement("abandoned", reason="the time ran out first", cut_short=True)
            for each in self._tree.unsettled.values()
        ]
        self._run.record(*leftovers, SearchEnded(search=self._name, reason=reason))

    def _has_place(self) -> bool:
        return self._jobs < self._run.site.settings.concurrency.parallel_agents

    def _may_start(self) -> bool:
        return not self._run.intake.closed and not self._reason_to_end(promised=self._jobs)

    def _reason_to_end(self, promised: int) -> str | None:
        settings, elapsed_s = self._run.site.settings, self._run.clock.elapsed_s
        spent = budget_spent(self._tree, settings, elapsed_s, promised)
        return spent or only_copies(self._tree, settings)

    async def _job(self, job: _Job) -> None:
        try:
            if not (job.candidate and job.candidate.digest):
                await self._back_off()
                await with_retries(partial(self._attempt, job))
            if job.candidate and job.candidate.digest and not job.candidate.settled:
                await self._score(job.candidate)
        except* HillclimbError as faults:
            self._run.pause_for(first_cause(faults))
        finally:
            self._jobs -= 1
            self._job_ended.fire()

    async def _back_off(self) -> None:
        if failures := self._run.state.failed_calls_in_a_row:
            with self._run.intake.while_open():
                await anyio.sleep(_FIRST_BACKOFF_S * 2 ** (failures - 1))

    async def _attempt(self, job: _Job) -> None:
        run = self._run
        with self._services.scheduler.slot(run.owner(self._name), "agent") as slot:
            with self._waits.one("waiting"), run.intake.while_open():
                floor = await slot.granted()
            if run.intake.closed:
                return
            candidate = job.candidate = job.candidate or self._open_next()
            slot.purpose = f"{candidate.id} agent, {candidate.operator}"
            with self._waits.one("working"):
                outcome = await self._services.runners.call(run.uid, self._step(candidate, floor))
        self._record_attempt(candidate, outcome, slot.queued_s)

    def _open_next(self) -> Candidate:
        operator, parent = greedy.choose(self._tree, self._run.site.settings)
        opened = CandidateOpened(
            search=self._name,
            candidate=self._tree.next_id,
            operator=operator,
            parent=parent.id if parent else None,
        )
        self._run.record(opened)
        return self._tree.candidates[opened.candidate]

    def _step(self, candidate: Candidate, floor: Pinned) -> Attempt:
        # A draft has no parent, but a working example of the solution's shape helps it.
        example = next(iter(self._tree.originals.values()), None)
        return Attempt(
            site=self._run.site,
            search=self._name,
            candidate=candidate.id,
            operator=candidate.operator,
            start_from=candidate.parent
            or (example.id if example and not example.by_agent else None),
            prompt=write_prompt(self._run.site, self._run.spec.brief, self._tree, candidate),
            on=floor,
        )

    def _record_attempt(
        self, candidate: Candidate, outcome: AttemptOutcome, queued_s: float
    ) -> None:
        ended = AttemptEnded(
            **dict(outcome),
            search=self._name,
            candidate=candidate.id,
            operator=candidate.operator,
            parent=candidate.parent,
            queued_s=queued_s,
        )
        if not outcome.error:
            self._run.record(ended)
            return
        self._run.record(ended, candidate.judgement("abandoned", reason=outcome.error))
        if self._run.state.failed_calls_in_a_row >= _MAX_FAILED_CALLS_IN_A_ROW:
            reason = f"{_MAX_FAILED_CALLS_IN_A_ROW} agent calls failed in a row; {outcome.error}"
            self._run.halt("paused", reason, graceful=True)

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
            if seed is None and candidate.failure and candidate.failure.cause == "no_score":
                reason = (
                    f"The baseline has no score: {candidate.reason}\nMend the verifier in"
                    f" {run.site.source} and submit again."
                )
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
        run.record(opened.model_copy(update={"digest": planted.digest}))


def _without_code(baseline: CandidateOpened, stated_score: float | None) -> CandidateJudged:
    candidate = Candidate.opened_by(baseline)
    if stated_score is None:
        return candidate.judgement("abandoned", reason="the problem has no baseline")
    return candidate.judgement("passing", stated_score)
