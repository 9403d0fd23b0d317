"""One search: keep M jobs in flight, each of which writes or tunes a candidate and scores it."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from hillclimb_client.protocol.errors import HillclimbError
from hillclimbd.daemon.cluster.connection import ClusterConnection
from hillclimbd.daemon.engine.attempt import AttemptJob, RoutePicker
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.engine.scoring import Scorer
from hillclimbd.daemon.engine.tuning import Tuner
from hillclimbd.daemon.search.candidate import Candidate
from hillclimbd.daemon.search.concurrency import AUTO_MOST
from hillclimbd.daemon.search.stop_conditions import broken_problem
from hillclimbd.daemon.services import Services, with_retries
from hillclimbd.model.events import CandidateJudged, CandidateOpened, SearchEnded
from hillclimbd.model.steps import CopyStartingPoint
from hillclimbd.system.tasks import first_cause

Job = Callable[[], Awaitable[None]]


class Search:
    def __init__(
        self, services: Services, run: Run, name: str, cluster: ClusterConnection | None
    ) -> None:
        self._services = services
        self._run = run
        self._name = name
        self._state = run.state.searches[name]
        self._tree = self._state.tree
        self._wakeup = run.wakeups[name]
        self._scorer = Scorer(services, run, name, cluster)
        self._tuner = Tuner(services, run, name)
        self._picker = RoutePicker()
        self._jobs = 0

    async def live(self) -> None:
        """Until all searches have ended, since a larger budget may yet reopen this one."""
        run = self._run
        while not (run.state.halt or run.has_ended):
            if self._state.ending:
                await self._wakeup.wait()
                continue
            with run.work.while_open():
                await self._score_starting_points()
                await self._climb()
            with run.alive.while_open():
                await self._conclude()

    async def _climb(self) -> None:
        unfinished: list[Job] = [
            *(partial(self._attempt, each) for each in self._tree.unsettled.values()),
            *(partial(self._scorer.score, c, trial) for trial, c in self._tree.tuning.items()),
        ]
        async with anyio.create_task_group() as jobs:
            while True:
                while self._jobs < self._places and (unfinished or self._may_start()):
                    self._jobs += 1
                    jobs.start_soon(self._do, unfinished.pop(0) if unfinished else self._next_job())
                if not self._jobs:
                    return
                await self._wakeup.wait()

    @property
    def _most_places(self) -> int:
        return self._services.scheduler.allocator.settings.limits.max_concurrency

    @property
    def _places(self) -> int:
        return min(self._state.controller.job_limit, self._most_places)

    def _may_start(self) -> bool:
        return not (self._run.intake.closed or self._run.reason_to_end(self._name, self._jobs))

    def _next_job(self) -> Job:
        candidate = self._tuner.claim()
        return partial(self._tune, candidate) if candidate else partial(self._attempt, None)

    async def _do(self, job: Job) -> None:
        try:
            await job()
            self._adjust_concurrency()
        except* HillclimbError as faults:
            self._run.pause_for(first_cause(faults))
        finally:
            self._jobs -= 1
            self._wakeup.fire()

    async def _attempt(self, unfinished: Candidate | None) -> None:
        attempt = AttemptJob(self._services, self._run, self._name, self._picker, unfinished)
        if candidate := await attempt.write():
            await self._scorer.score(candidate, candidate.trials[0])

    async def _tune(self, candidate: Candidate) -> None:
        if trial := await self._tuner.open_trial(candidate):
            await self._scorer.score(candidate, trial)

    def _adjust_concurrency(self) -> None:
        if self._run.context.settings.concurrency.parallel_agents != "auto":
            return
        if advice := self._state.controller.advise(min(self._most_places, AUTO_MOST)):
            self._run.change_job_limit(self._name, advice.job_limit, advice.reason, automatic=True)

    async def _conclude(self) -> None:
        run = self._run
        if run.state.halt or not run.reason_to_end(self._name):
            return
        conclusion = await self._scorer.finish()
        if reason := run.reason_to_end(self._name):
            cut_short = (
                each.judgement("abandoned", reason="the budget ran out first")
                for each in self._tree.unsettled.values()
            )
            run.record(
                *(verdict.model_copy(update={"cut_short": True}) for verdict in cut_short),
                SearchEnded(search=self._name, **reason.fields, **conclusion._asdict()),
            )
            run.wake_searches()

    async def _score_starting_points(self) -> None:
        """Score the baseline and the seeds first, so that a broken problem costs no agent call."""
        run = self._run
        for number, seed in enumerate([None, *range(run.spec.seed_count)]):
            name = f"c{number:03d}"
            if name not in self._tree.candidates:
                await self._open_starting_point(name, seed)
            candidate = self._tree.candidates[name]
            if not candidate.settled:
                await self._scorer.score(candidate, candidate.trials[0])
            if reason := broken_problem(run.state):
                run.halt("failed", reason, graceful=False)

    async def _open_starting_point(self, name: str, seed: int | None) -> None:
        run, problem = self._run, self._run.context.problem
        opened = CandidateOpened(
            search=self._name, candidate=name, operator="baseline" if seed is None else "seed"
        )
        if seed is None and not problem.has_baseline_code:
            run.record(opened, _without_code(Candidate(opened), problem.baseline_score))
            return
        step = CopyStartingPoint(context=run.context, search=self._name, candidate=name, seed=seed)
        copied = await with_retries(partial(self._services.runners.call, run.uid, step))
        run.record(opened.model_copy(update=dict(copied)))


def _without_code(baseline: Candidate, stated_score: float | None) -> CandidateJudged:
    if stated_score is None:
        return baseline.judgement("abandoned", reason="the problem has no baseline")
    return baseline.judgement("passing", stated_score).model_copy(update={"leads": True})
