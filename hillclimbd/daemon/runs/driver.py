"""Drives one run from `queued` until it is paused, stopped, completed or failed."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import cast

import anyio
import structlog

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimb_client.protocol.replies import ACTIVE_STATES, State
from hillclimbd.daemon.cluster.connection import ClusterConnection, join_cluster
from hillclimbd.daemon.engine.candidate_source import RunnerSource
from hillclimbd.daemon.engine.evaluator import LocalEvaluator, evaluator_for
from hillclimbd.daemon.engine.loop import run_search
from hillclimbd.daemon.engine.repository_check import CHECKING, check_repository
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.engine.runtime_build import BUILDING, build_runtime
from hillclimbd.daemon.runs.publisher import Publisher
from hillclimbd.daemon.runs.status import run_status
from hillclimbd.daemon.services import Services, StepSender
from hillclimbd.model import events
from hillclimbd.model.events import Event, Reason
from hillclimbd.model.hooks import DescribeInterface, Inspect, Notify
from hillclimbd.model.repository_steps import RemoveWorkFolders
from hillclimbd.model.routes import distinct
from hillclimbd.model.steps import CallName, Close, FetchReceipts, Open, Pinned
from hillclimbd.system.tasks import first_cause

# For the last write to the run's folder when the daemon stops.
_LAST_WRITE_S = 3.0

log = structlog.get_logger()


def as_fault(error: Exception, run_id: str) -> HillclimbError:
    """Return an expected error as it is. Any other is a bug, and is logged with its traceback."""
    if isinstance(cause := first_cause(error), HillclimbError):
        return cause
    log.exception("run failed", run=run_id)
    message = f"hillclimbd failed with {cause!a:.300}. Its log has the details."
    return HillclimbError(message, reason_code="bug")


class Driver:
    def __init__(self, services: Services, run: Run, runtime_ready: bool | None) -> None:
        """`runtime_ready` is None after a restart, when no runner has been asked yet."""
        self._services = services
        self._run = run
        self._runtime_ready = runtime_ready
        self._sender = StepSender(services, run.spec.owner, run.id)
        self._publisher = Publisher(self._sender, run)

    def record_next_state(self) -> None:
        """Record whether the run can go now, or what it waits for."""
        if self._services.run_limit.place(self._run.uid, self._run.id):
            self._enter("queued", Reason("run_limit", "waiting for a place among the active runs"))
        elif not self._runtime_ready:
            self._enter("queued", Reason("building_runtime", BUILDING))
        elif self._run.context.problem.repository and not self._run.state.setup:
            self._enter("queued", Reason("checking", CHECKING))
        else:
            self._enter("running")

    async def drive(self) -> None:
        """Whatever goes wrong in here ends this run alone."""
        try:
            await self._halting_on_error(self._work)
            await self._finish()
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_LAST_WRITE_S, shield=True), suppress(HillclimbError):
                await self._suspend()
            raise

    async def _work(self) -> None:
        run = self._run
        # A crash just before the last event leaves a run that has ended and has no environment.
        if run.has_ended:
            return
        if not run.state.halt:
            with run.new_jobs_gate.until_closed():
                await self._prepare()
        if not run.state.halt:
            await self._record_receipts()
            await self._search()

    async def _prepare(self) -> None:
        services, run = self._services, self._run
        if self._runtime_ready is None:
            self._runtime_ready = await self._sender.send_with_retries(Open(context=run.context))
            self.record_next_state()
        await services.run_limit.wait(run.uid, run.id)
        try:
            if not self._runtime_ready:
                self.record_next_state()
                await build_runtime(self._sender, run.context, run.announce)
                self._runtime_ready = True
            self.record_next_state()
            if not run.state.setup:
                await self._record_setup()
            self._enter("running")
        except FailedPrecondition as fault:  # Any other is a fault of ours, and pauses the run.
            run.halt("paused" if run.state.selected else "failed", Reason.of(fault), graceful=False)

    async def _record_setup(self) -> None:
        run = self._run
        setup = await self._sender.send_with_retries(Inspect(context=run.context))
        if run.context.problem.interface:
            described = await self._sender.run_chore(
                "reading the interface", lambda on: DescribeInterface(context=run.context, on=on)
            )
            setup = setup.model_copy(update={"interface": described})
        if run.context.problem.repository:
            sender = replace(self._sender, search=next(iter(run.state.searches)))
            baseline = await check_repository(sender, run.context, run.announce)
            setup = setup.model_copy(update={"baseline": baseline})
        run.record(setup)

    async def _search(self) -> None:
        run = self._run
        for route in distinct(run.context.routes):
            self._services.throttles[run.uid, route.credential].strikes = 0
        run.check_time()
        models = (model for each in run.state.searches.values() for model in each.tree.cpu_models)
        joined = join_cluster(self._sender, run.context, run.notice, next(models, None))
        async with joined as cluster, anyio.create_task_group() as background:
            background.start_soon(run.enforce_time_budget)
            background.start_soon(self._halting_on_error, self._publisher.run_forever)
            if cluster:
                with run.running_jobs_gate.until_closed():
                    await cluster.reached()
            expecting = self._services.scheduler.expecting(self._sender.owner, run.context.needs())
            with nullcontext() if cluster else expecting:
                async with anyio.create_task_group() as searches:
                    for name in run.state.searches:
                        search = partial(self._run_search, name, cluster)
                        searches.start_soon(self._halting_on_error, search)
            background.cancel_scope.cancel()

    async def _run_search(self, name: str, cluster: ClusterConnection | None) -> None:
        run, sender = self._run, replace(self._sender, search=name)
        source = RunnerSource(sender, run)
        evaluator = evaluator_for(
            LocalEvaluator(sender, run.waits[name], build_folders=run.build_folders), cluster
        )
        await run_search(
            run, name, source, evaluator, lambda: self._services.settings.limits.max_concurrency
        )

    async def _record_receipts(self) -> None:
        """Journal the agent calls whose results or costs were missed in a crash or a halt."""
        run = self._run
        # A candidate that is written may have a review in flight.
        pending = [
            candidate
            for search in run.state.searches.values()
            for candidate in search.tree.unsettled.values()
            if not candidate.written or run.context.reviewer
        ]
        if not pending:
            return
        names = [CallName(search=c.search, candidate=c.id, call=c.calls) for c in pending]
        receipts = await self._sender.send_with_retries(FetchReceipts(run_id=run.id, calls=names))
        found = zip(pending, receipts, strict=True)
        run.record(*(candidate.call_ended(outcome, 0) for candidate, outcome in found if outcome))

    async def _halting_on_error(self, task: Callable[[], Awaitable[object]]) -> bool:
        """Return whether the task succeeded."""
        try:
            await task()
        except Exception as error:  # noqa: BLE001 (`as_fault` logs it.)
            if isinstance(cause := first_cause(error), HillclimbError):
                self._run.pause_for(cause)
            else:
                self._run.halt("failed", Reason.of(as_fault(error, self._run.id)), graceful=False)
            return False
        return True

    async def _finish(self) -> None:
        """The folder is complete and the credentials are gone before the end is reported."""
        run = self._run
        run.clock.set_active(False)
        all_recorded = await self._halting_on_error(self._record_receipts)
        await self._halting_on_error(self._publisher.catch_up)
        if run.context.problem.repository and self._outcome()[0] in ("completed", "failed"):
            with suppress(HillclimbError):  # `rm` removes them too.
                await self._sender.send(RemoveWorkFolders(context=run.context))
        if run.context.settings.on_finish and not run.state.returns_to:
            await self._notify()
        # Closing drops the receipts, which may be all that is known of a paid call.
        if all_recorded and not self._resume_at:
            close = partial(self._sender.send_with_retries, Close(run_id=run.id))
            await self._halting_on_error(close)
        learns = run.context.settings.learning.enabled
        lessons = [events.LessonsKept(lessons=run.state.lessons.current())] if learns else []
        try:
            self._enter(*self._outcome(), after=lessons)
        except HillclimbError as fault:
            run.state.state, run.state.halt = "paused", None
            run.state.reason_code, run.state.reason = Reason.of(fault)

    async def _notify(self) -> None:
        """Run `on_finish`. It is not queued, or it could delay a `stop` for long."""
        run, (state, reason) = self._run, self._outcome()
        ending = {"state": state, "resume_at": self._resume_at, **reason.fields}
        status = run_status(run, {}).model_dump() | ending
        step = Notify(context=run.context, status=status, on=Pinned(cores=[], pin=False))
        try:
            failure = await self._sender.send(step)
        except HillclimbError as fault:
            failure = f"could not be run: {fault}"
        if failure:
            run.notice(f"on_finish {failure}")

    @property
    def _resume_at(self) -> float | None:
        rest = self._run.state.halt or self._run.state.returns_to
        return rest.resume_at if rest else None

    def _outcome(self) -> tuple[events.RestState, Reason]:
        state = self._run.state
        if state.halt:
            return state.halt.state, Reason(state.halt.reason_code or "unknown", state.halt.reason)
        if (rest := state.returns_to) and not all(s.end_event for s in state.searches.values()):
            reason = Reason(rest.reason_code or "unknown", rest.reason or "")
            return cast(events.RestState, rest.state), reason
        trees = [search.tree for search in state.searches.values()]
        ends = (each.end_event for each in state.searches.values() if each.end_event)
        codes = {each.reason: each.reason_code for each in ends}
        endings = "; ".join(sorted(codes))
        if any(tree.has_result and next(tree.ranked(), None) for tree in trees):
            return "completed", Reason(codes.get(min(codes, default="")) or "unknown", endings)
        if nearest := next(
            (tree.best for tree in trees if tree.best and not tree.has_result), None
        ):
            return "failed", Reason(
                "beyond_limits",
                f"Nothing kept to the limits: it {endings}; in {nearest.id} {nearest.reason}",
            )
        latest = (each for tree in trees for each in reversed(tree.recent) if each.trial.replicates)
        last_failure = next((f"; in {each.id} {each.reason}" for each in latest), "")
        return "failed", Reason("nothing_scored", f"Nothing was scored: it {endings}{last_failure}")

    async def _suspend(self) -> None:
        """The daemon stops. The next one goes on from here."""
        self._enter("queued", Reason("daemon_stopped", "waiting for the daemon to restart"))
        await self._publisher.catch_up()

    def _enter(
        self, state: State, reason: Reason | None = None, after: Sequence[Event] = ()
    ) -> None:
        """Record a new state, in one transaction with the events that it comes `after`."""
        run = self._run
        if run.state.halt and state in ACTIVE_STATES:  # A new state would erase the halt.
            return
        run.clock.set_active(state == "running")
        code, text = reason or (None, None)
        if (state, text) != (run.state.state, run.state.reason):
            changed = events.StateChanged(
                state=state, reason=text, reason_code=code, resume_at=self._resume_at
            )
            run.record(*after, changed)
            log.info("run", run=run.id, state=state, reason=text and text.partition("\n")[0])
