"""Keeping a search's jobs in flight, up to its concurrency. A job makes one trial and scores it."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from hillclimb_client.protocol.errors import HillclimbError
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search import limits, stop_conditions
from hillclimbd.daemon.search.concurrency import AUTO_MOST
from hillclimbd.system.tasks import first_cause

Arguments = TypeVarTuple("Arguments")
Job = Callable[[], Awaitable[None]]


class JobPool:
    def __init__(
        self,
        run: Run,
        search: str,
        max_jobs: Callable[[], int],
        tasks: TaskGroup,
        score_urgent: Job,
    ) -> None:
        """`max_jobs` is the machine's limit, which a reload can change."""
        self._run = run
        self._search = search
        self._max_jobs = max_jobs
        self._tasks = tasks
        self._controller = run.state.searches[search].controller
        self._tree = run.state.searches[search].tree
        self._queued: deque[Job] = deque()
        self._score_urgent = score_urgent
        self._is_scoring_urgent = False
        self._running = 0

    def add(self, job: Callable[[*Arguments], Awaitable[None]], *arguments: *Arguments) -> None:
        """It starts in `wait_for_room`."""
        self._queued.append(partial(job, *arguments))

    async def wait_for_room(self) -> bool:
        """Start queued jobs. Return True when another may be added, False when all have ended."""
        run = self._run
        while True:
            if reason := limits.unknown_metric(self._tree):
                run.halt("failed", reason, graceful=True)
            if self._tree.urgent and not (self._is_scoring_urgent or run.state.halt):
                self._running, self._is_scoring_urgent = self._running + 1, True
                self._tasks.start_soon(self._run_job, self._score_urgent)
            if (room := run.state.same_failures.room) <= 0:
                run.pause_for(stop_conditions.broken_environment(run.state))
                room = 1
            while self._running < min(self._controller.job_limit, self._max_jobs(), room):
                if self._queued:
                    self._running += 1
                    self._tasks.start_soon(self._run_job, self._queued.popleft())
                elif run.new_jobs_gate.closed or run.reason_to_end(self._search, self._running):
                    break
                else:
                    return True
            if not self._running:
                return False
            await run.wakeups[self._search].wait()

    async def _run_job(self, job: Job) -> None:
        try:
            await job()
            self._adjust_concurrency()
        except* HillclimbError as faults:
            self._run.pause_for(first_cause(faults))
        finally:
            self._running -= 1
            self._is_scoring_urgent &= job is not self._score_urgent
            self._run.wakeups[self._search].fire()

    def _adjust_concurrency(self) -> None:
        is_automatic = self._run.context.settings.concurrency.parallel_agents == "auto"
        if is_automatic and (advice := self._controller.advise(min(self._max_jobs(), AUTO_MOST))):
            self._run.change_job_limit(self._search, *advice, automatic=True)


@asynccontextmanager
async def open_job_pool(
    run: Run, search: str, max_jobs: Callable[[], int], score_urgent: Job
) -> AsyncIterator[JobPool]:
    async with anyio.create_task_group() as tasks:
        yield JobPool(run, search, max_jobs, tasks, score_urgent)
