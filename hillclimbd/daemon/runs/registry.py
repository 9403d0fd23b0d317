"""All runs: those in progress in memory, and those at rest as their last status."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError, NotFound
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.runs import status
from hillclimbd.daemon.runs.credential_cleanup import CredentialCleanup
from hillclimbd.daemon.runs.driver import Driver, as_fault
from hillclimbd.daemon.runs.run_entry import RunEntry, failed_status
from hillclimbd.daemon.search.state import RunState
from hillclimbd.daemon.services import Services
from hillclimbd.daemon.store.journal import Journal
from hillclimbd.daemon.store.journal_folder import JournalFolder
from hillclimbd.model.conclusions import Lesson
from hillclimbd.model.events import LessonsKept, Reason, SettingsChanged, StateChanged
from hillclimbd.model.run import RunContext, RunSpec, User
from hillclimbd.model.status import RunStatus
from hillclimbd.system.tasks import Signal

# The event loop's clock stands still while the machine sleeps, and the provider's does not.
_LONGEST_SLEEP_S = 60.0

log = structlog.get_logger()


class Registry:
    def __init__(
        self, services: Services, journals: JournalFolder, tasks: TaskGroup, activity: Signal
    ) -> None:
        """`activity` fires when runs are loaded or come to rest, and after a reload."""
        self.services = services
        self.journals = journals
        self.cleanup = CredentialCleanup(journals, services.runners, self._needs_credentials)
        self.entries: dict[str, RunEntry] = {}
        # The ids of runs that are being submitted, replayed, resumed or removed.
        self.busy: set[str] = set()
        self._busy_ended = Signal()
        # Runs that are queued, running or due to resume.
        self.active = 0
        # Each fires for any change of one user's runs, by uid. That of None fires for everyone's.
        everyone = Signal()
        self.changed: dict[int | None, Signal] = defaultdict(partial(Signal, everyone))
        self.changed[None] = everyone
        self.activity = activity
        self._tasks = tasks

    @contextmanager
    def marking_busy(self, *run_ids: str) -> Iterator[None]:
        self.busy.update(run_ids)
        try:
            yield
        finally:
            self.busy.difference_update(run_ids)
            self._busy_ended.fire()

    @contextmanager
    def reserving_place(self, user: User, run_id: str, queue: bool) -> Iterator[ExitStack]:
        """Take a place among the user's runs, which is given up unless the stack is popped."""
        run_limit = self.services.run_limit
        run_limit.require_room(user.uid, may_queue=queue)
        run_limit.join(user.uid, run_id)
        with self.marking_busy(run_id), ExitStack() as undo:
            undo.callback(run_limit.leave, user.uid, run_id)
            yield undo

    async def until_not_busy(self, run_id: str) -> None:
        while run_id in self.busy:
            await self._busy_ended.wait()

    async def until_available(self, entry: RunEntry) -> None:
        await self.until_not_busy(entry.run_id)
        if entry.run_id not in self.entries:
            raise NotFound(f"Run {entry.run_id} has just been removed.")

    def add(self, entry: RunEntry) -> None:
        """List a run that is at rest."""
        assert isinstance(entry.now, RunStatus)
        self.entries[entry.run_id] = entry
        self._set_timer(entry, entry.now.resume_at)

    def restart(self, run: Run) -> None:
        """Drive a run again, in the environment that was kept for it."""
        self.services.run_limit.join(run.uid, run.id)
        self.activate(run, runtime_ready=None)

    def activate(self, run: Run, runtime_ready: bool | None) -> None:
        """Start driving a run that has a place in the `RunLimit`."""
        driver, scheduler = Driver(self.services, run, runtime_ready), self.services.scheduler
        if runtime_ready is not None:
            driver.record_next_state()
        entry = self.register(run)
        scheduler.watchers[run.id], run.totals = run.changed, scheduler.totals
        entry.cancel_timer()
        self.active += 1
        self._tasks.start_soon(self._drive, driver, run, entry)

    async def stop(self, entries: list[RunEntry], by_user: str, graceful: bool) -> None:
        """A run that is due to resume has its environment on file, which only a driver removes."""
        faults = []
        with anyio.CancelScope(shield=True):
            for entry in sorted(entries, key=lambda each: not each.live):
                try:
                    await self._resume_if_due(entry)
                except HillclimbError as fault:
                    faults.append(fault)
                if entry.live:
                    entry.live.halt("stopped", Reason("stopped", f"stopped by {by_user}"), graceful)
        if faults:
            raise faults[0]

    def register(self, run: Run) -> RunEntry:
        spec = run.spec
        fresh = RunEntry(run.uid, run.id, spec.created_at, run.journal.path, run, spec.number)
        entry = self.entries.setdefault(run.id, fresh)
        entry.now, run.changed.relay = run, self.changed[run.uid]
        run.changed.fire()
        return entry

    def store_final_status(self, run: Run, entry: RunEntry) -> None:
        run.announce()
        entry.now = status.run_status(run, {})
        with suppress(HillclimbError):  # It only saves a replay.
            run.journal.keep_status(entry.now)
        self._set_timer(entry, run.state.resume_at)

    def of_user(self, uid: int | None) -> list[RunEntry]:
        """Oldest first. None means every user."""
        own = (each for each in self.entries.values() if uid in (None, each.uid))
        return sorted(own, key=lambda each: (each.number, each.created_at))

    def next_number(self) -> int:
        return max((each.number for each in self.entries.values()), default=0) + 1

    def statuses(self, entries: list[RunEntry]) -> list[RunStatus]:
        work = status.work_by_search(self.services)
        return [
            status.run_status(each.now, work, self.services.run_limit.place(each.uid, each.run_id))
            if isinstance(each.now, Run)
            else each.now
            for each in entries
        ]

    def status(self, entry: RunEntry) -> RunStatus:
        return self.statuses([entry])[0]

    def lessons_for(self, uid: int, context: RunContext) -> list[Lesson]:
        """Return what the user's last run here, with this verifier and data, had learnt."""
        wanted = context.project, context.source, context.scoring_digest
        for entry in reversed(self.of_user(uid)):
            other = entry.now if isinstance(entry.now, RunStatus) else entry.now.context
            alike = (other.project, other.source, other.scoring_digest) == wanted
            if alike and (lessons := self._lessons_of(entry)):
                return lessons
        return []

    def bans_for(self, uid: int, context: RunContext) -> list[str]:
        """Return why the user rejected candidates of this problem, also under another verifier."""
        own = self.statuses(self.of_user(uid))
        alike = (
            run for run in own if (run.project, run.source) == (context.project, context.source)
        )
        return list(dict.fromkeys(each.why for run in alike for each in run.rejections if each.why))

    def _lessons_of(self, entry: RunEntry) -> list[Lesson]:
        if run := entry.live:
            return run.state.lessons.current() if run.context.settings.learning.enabled else []
        with suppress(HillclimbError), self.reading(entry) as journal:
            latest_first = reversed(journal.events_of(None, None))
            return next((e.lessons for e in latest_first if isinstance(e, LessonsKept)), [])
        return []

    def run_state(self, entry: RunEntry) -> tuple[RunSpec, RunState]:
        """Fold only the events of the run as a whole, which are few."""
        with self.reading(entry) as journal:
            spec, _ = journal.header()
            state = RunState(spec)
            for event in journal.events_of(None, None):
                state.apply(event)
        return spec, state

    def open_journal(self, entry: RunEntry) -> Journal:
        if entry.damaged:
            last = self.status(entry)
            raise FailedPrecondition(last.reason, reason_code=last.reason_code)
        return Journal(entry.path)

    def reading(self, entry: RunEntry) -> closing[Journal]:
        return closing(self.open_journal(entry))

    def _needs_credentials(self, run_id: str) -> bool:
        """A journal that cannot be read now may be that of an active run."""
        entry = self.entries.get(run_id)
        return bool(entry and (entry.live or entry.timer or entry.damaged))

    async def _drive(self, driver: Driver, run: Run, entry: RunEntry) -> None:
        try:
            with closing(run.journal):
                await driver.drive()
                self.store_final_status(run, entry)
        except Exception as error:  # noqa: BLE001 (One user's run must not stop the daemon.)
            reason = Reason.of(as_fault(error, run.id))
            entry.now = failed_status(run.id, run.spec.owner.name, reason, entry.created_at)
            run.announce()
        self.services.run_limit.leave(run.uid, run.id)
        self.services.scheduler.forget(run.spec.owner.name, run.id)
        self.active -= 1
        self.activity.fire()

    def _set_timer(self, entry: RunEntry, resume_at: float | None) -> None:
        async def resume_later(timer: anyio.CancelScope, at: float) -> None:
            with timer:
                while (left_s := at - time.time()) > 0:  # noqa: ASYNC110
                    await anyio.sleep(min(left_s + 0.001, _LONGEST_SLEEP_S))
                with suppress(HillclimbError):
                    await self._resume_if_due(entry)
            self.active -= 1
            self.activity.fire()

        if resume_at:
            entry.timer = anyio.CancelScope()
            self.active += 1
            self._tasks.start_soon(resume_later, entry.timer, resume_at)

    async def _resume_if_due(self, entry: RunEntry) -> None:
        """Resume a paused run, unless another call has cancelled its timer meanwhile."""
        await self.until_not_busy(entry.run_id)
        if not entry.timer:
            return
        try:
            with self.marking_busy(entry.run_id):
                self.restart(await self._requeued(entry))
        except Exception as error:  # noqa: BLE001 (It is raised again, as a HillclimbError.)
            fault = as_fault(error, entry.run_id)
            log.error("cannot resume", run=entry.run_id, reason=str(fault))
            entry.cancel_timer()
            why = {"reason": f"It could not go on. {fault}", "reason_code": "cannot_resume"}
            entry.now = self.status(entry).model_copy(update={"resume_at": None, **why})
            self.changed[entry.uid].fire()
            raise fault from None

    async def _requeued(self, entry: RunEntry) -> Run:
        with ExitStack() as undo:
            run = await Run.replayed(undo.enter_context(closing(self.open_journal(entry))))
            context = run.context
            resumed = SettingsChanged(
                settings=context.settings,
                routes=context.routes,
                visible_gpus=context.visible_gpus,
                reopens=False,
            )
            run.record(
                resumed, StateChanged(state="queued", reason="resuming", reason_code="resuming")
            )
            undo.pop_all()
        return run
