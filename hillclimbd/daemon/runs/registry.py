"""All runs: those in progress in memory, and those at rest as their last status."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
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
from hillclimbd.model.run import RunContext, RunSpec
from hillclimbd.model.status import RunStatus
from hillclimbd.system.tasks import Signal

# The event loop's clock stands still while the machine sleeps, and the provider's does not.
_LONGEST_SLEEP_S = 60.0

log = structlog.get_logger()


class Registry:
    def __init__(
        self, services: Services, journals: JournalFolder, tasks: TaskGroup, activity: Signal
    ) -> None:
        """`activity` fires when a run comes to rest."""
        self.services = services
        self.journals = journals
        self.cleanup = CredentialCleanup(journals, services.runners, self._may_go_on)
        self.listings: dict[str, RunEntry] = {}
        # The ids of runs that are being submitted, replayed, resumed or removed.
        self.entering: set[str] = set()
        self._transit_ended = Signal()
        # Runs that are queued, running or due to resume.
        self.active = 0
        # Each fires for any change of one user's runs, by uid. That of None fires for everyone's.
        everyone = Signal()
        self.changed: dict[int | None, Signal] = defaultdict(partial(Signal, everyone))
        self.changed[None] = everyone
        self._tracker = activity
        self._tasks = tasks

    @contextmanager
    def in_transit(self, *run_ids: str) -> Iterator[None]:
        self.entering.update(run_ids)
        try:
            yield
        finally:
            self.entering.difference_update(run_ids)
            self._transit_ended.fire()

    async def out_of_transit(self, run_id: str) -> None:
        while run_id in self.entering:
            await self._transit_ended.wait()

    def add(self, listing: RunEntry) -> None:
        """List a run that is at rest."""
        assert isinstance(listing.now, RunStatus)
        self.listings[listing.run_id] = listing
        self._set_alarm(listing, listing.now.resume_at)

    def go_on(self, run: Run) -> None:
        """Drive a run again, in the environment that was kept for it."""
        self.services.run_limit.join(run.uid, run.id)
        self.activate(run, runtime_ready=None)

    def activate(self, run: Run, runtime_ready: bool | None) -> None:
        """Start driving a run that has joined its owner's line."""
        driver, scheduler = Driver(self.services, run, runtime_ready), self.services.scheduler
        if runtime_ready is not None:
            driver.show_next_state()
        listing = self.list_live(run)
        scheduler.watchers[run.id], run.totals = run.changed, scheduler.totals
        listing.cancel_alarm()
        self.active += 1
        self._tasks.start_soon(self._drive, driver, run, listing)

    async def stop(self, listings: list[RunEntry], by_user: str, graceful: bool) -> None:
        """A run that is due to resume has its environment on file, which only a driver removes."""
        faults = []
        with anyio.CancelScope(shield=True):
            for listing in sorted(listings, key=lambda each: not each.live):
                try:
                    await self._wake(listing)
                except HillclimbError as fault:
                    faults.append(fault)
                if listing.live:
                    listing.live.halt(
                        "stopped", Reason("stopped", f"stopped by {by_user}"), graceful
                    )
        if faults:
            raise faults[0]

    def list_live(self, run: Run) -> RunEntry:
        spec = run.spec
        fresh = RunEntry(run.uid, run.id, spec.created_at, run.journal.path, run, spec.number)
        listing = self.listings.setdefault(run.id, fresh)
        listing.now, run.changed.relay = run, self.changed[run.uid]
        run.changed.fire()
        return listing

    def lay_to_rest(self, run: Run, listing: RunEntry) -> None:
        run.announce()
        listing.now = status.run_status(run, {})
        with suppress(HillclimbError):  # It only saves a replay.
            run.journal.keep_status(listing.now)
        self._set_alarm(listing, run.state.resume_at)

    def of_user(self, uid: int | None) -> list[RunEntry]:
        """Oldest first. None means every user."""
        own = (each for each in self.listings.values() if uid in (None, each.uid))
        return sorted(own, key=lambda each: (each.number, each.created_at))

    def next_number(self) -> int:
        return max((each.number for each in self.listings.values()), default=0) + 1

    def statuses(self, listings: list[RunEntry]) -> list[RunStatus]:
        work = status.work_by_search(self.services)
        return [
            status.run_status(each.now, work, self.services.run_limit.place(each.uid, each.run_id))
            if isinstance(each.now, Run)
            else each.now
            for each in listings
        ]

    def status(self, listing: RunEntry) -> RunStatus:
        return self.statuses([listing])[0]

    def lessons_for(self, uid: int, context: RunContext) -> list[Lesson]:
        """Return what the user's last run here, with this verifier and data, had learnt."""
        wanted = context.project, context.source, context.scoring_digest
        for listing in reversed(self.of_user(uid)):
            other = listing.now if isinstance(listing.now, RunStatus) else listing.now.context
            alike = (other.project, other.source, other.scoring_digest) == wanted
            if alike and (lessons := self._lessons_of(listing)):
                return lessons
        return []

    def _lessons_of(self, listing: RunEntry) -> list[Lesson]:
        if run := listing.live:
            return run.state.lessons.current() if run.context.settings.learning.enabled else []
        with suppress(HillclimbError), self.reading(listing) as journal:
            latest_first = reversed(journal.events_of(None, None))
            return next((e.lessons for e in latest_first if isinstance(e, LessonsKept)), [])
        return []

    def outline(self, listing: RunEntry) -> tuple[RunSpec, RunState]:
        """Fold only the events of the run as a whole, which are few."""
        with self.reading(listing) as journal:
            spec, _ = journal.header()
            state = RunState(spec)
            for event in journal.events_of(None, None):
                state.apply(event)
        return spec, state

    def open_journal(self, listing: RunEntry) -> Journal:
        if listing.damaged:
            last = self.status(listing)
            raise FailedPrecondition(last.reason, reason_code=last.reason_code)
        return Journal(listing.path)

    def reading(self, listing: RunEntry) -> closing[Journal]:
        return closing(self.open_journal(listing))

    def _may_go_on(self, run_id: str) -> bool:
        """A journal that cannot be read now may be that of an active run."""
        listing = self.listings.get(run_id)
        return bool(listing and (listing.live or listing.alarm or listing.damaged))

    async def _drive(self, driver: Driver, run: Run, listing: RunEntry) -> None:
        try:
            with closing(run.journal):
                await driver.drive()
                self.lay_to_rest(run, listing)
        except Exception as error:  # noqa: BLE001 (One user's run must not stop the daemon.)
            reason = Reason.of(as_fault(error, run.id))
            listing.now = failed_status(run.id, run.spec.owner.name, reason, listing.created_at)
            run.announce()
        self.services.run_limit.leave(run.uid, run.id)
        self.services.scheduler.forget(run.spec.owner.name, run.id)
        self.active -= 1
        self._tracker.fire()

    def _set_alarm(self, listing: RunEntry, resume_at: float | None) -> None:
        async def ring(alarm: anyio.CancelScope, at: float) -> None:
            with alarm:
                while (left_s := at - time.time()) > 0:  # noqa: ASYNC110
                    await anyio.sleep(min(left_s + 0.001, _LONGEST_SLEEP_S))
                with suppress(HillclimbError):
                    await self._wake(listing)
            self.active -= 1
            self._tracker.fire()

        if resume_at:
            listing.alarm = anyio.CancelScope()
            self.active += 1
            self._tasks.start_soon(ring, listing.alarm, resume_at)

    async def _wake(self, listing: RunEntry) -> None:
        """Go on with a paused run, if it is still due to once others have done with it."""
        await self.out_of_transit(listing.run_id)
        if not listing.alarm:
            return
        try:
            with self.in_transit(listing.run_id):
                self.go_on(await self._requeued(listing))
        except Exception as error:  # noqa: BLE001 (It is raised again, as a HillclimbError.)
            fault = as_fault(error, listing.run_id)
            log.error("cannot resume", run=listing.run_id, reason=str(fault))
            listing.cancel_alarm()
            why = {"reason": f"It could not go on. {fault}", "reason_code": "cannot_resume"}
            listing.now = self.status(listing).model_copy(update={"resume_at": None, **why})
            self.changed[listing.uid].fire()
            raise fault from None

    async def _requeued(self, listing: RunEntry) -> Run:
        with ExitStack() as undo:
            run = await Run.replayed(undo.enter_context(closing(self.open_journal(listing))))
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
