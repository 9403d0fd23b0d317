"""All runs: those in progress in memory, and those at rest as their last status."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskGroup

from hillclimb_client.errors import FailedPrecondition, HillclimbError
from hillclimbd.engine import reports
from hillclimbd.engine.custody import Custody
from hillclimbd.engine.driver import Driver, describe_bug
from hillclimbd.engine.run import Run
from hillclimbd.engine.services import Services
from hillclimbd.model.events import LessonsKept, SettingsChanged, StateChanged
from hillclimbd.model.findings import Lesson
from hillclimbd.model.run import RunSpec, Site, User
from hillclimbd.model.status import RunStatus
from hillclimbd.search.state import RunState
from hillclimbd.store.archive import Archive
from hillclimbd.store.journal import Journal
from hillclimbd.tasks import Signal

# The event loop's clock stands still while the machine sleeps, and the provider's does not.
_LONGEST_SLEEP_S = 60.0

log = structlog.get_logger()


@dataclass
class Listing:
    uid: int
    run_id: str
    created_at: float
    path: Path
    # The run while it is queued or running, and then its last status.
    now: Run | RunStatus
    number: int = 0
    damaged: bool = False
    # Cancels the wait of a paused run that is due to resume.
    alarm: anyio.CancelScope | None = None

    @property
    def live(self) -> Run | None:
        return self.now if isinstance(self.now, Run) else None

    @property
    def owner(self) -> User:
        return (
            self.now.spec.owner
            if isinstance(self.now, Run)
            else User(uid=self.uid, name=self.now.owner)
        )

    async def at_rest(self) -> None:
        while run := self.live:
            await run.changed.wait()


class Registry:
    def __init__(
        self, services: Services, archive: Archive, tasks: TaskGroup, activity: Signal
    ) -> None:
        """`activity` fires when a run comes to rest."""
        self.services = services
        self.archive = archive
        self.custody = Custody(archive, services.runners, self._may_go_on)
        self.listings: dict[str, Listing] = {}
        # The ids of runs that are being submitted, replayed, resumed or removed.
        self.entering: set[str] = set()
        self._transit_ended = Signal()
        # Runs that are queued, running or due to resume.
        self.active = 0
        self.any_changed = Signal()
        self._changed: dict[int, Signal] = defaultdict(Signal)
        self._activity = activity
        self._tasks = tasks

    @contextmanager
    def in_transit(self, *run_ids: str) -> Iterator[None]:
        self.entering.update(run_ids)
        try:
            yield
        finally:
            self.entering.difference_update(run_ids)
            self._transit_ended.fire()

    def add(self, listing: Listing) -> None:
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
        scheduler.watchers[run.id], run.meter = run.changed, scheduler.meter
        if listing.alarm:
            listing.alarm.cancel()
            listing.alarm = None
        self.active += 1
        self._tasks.start_soon(self._drive, driver, run, listing)

    async def stop(self, listing: Listing, reason: str, graceful: bool) -> None:
        # One that is due to resume still has its environment on file, which only a driver removes.
        await self._wake(listing)
        if listing.live:
            listing.live.halt("stopped", reason, graceful)

    def list_live(self, run: Run) -> Listing:
        fresh = Listing(
            run.uid, run.id, run.spec.created_at, run.journal.path, run, run.spec.number
        )
        listing = self.listings.setdefault(run.id, fresh)
        listing.now, run.changed.relay = run, self.changed(run.uid)
        run.changed.fire()
        return listing

    def lay_to_rest(self, run: Run, listing: Listing) -> None:
        run.announce()
        listing.now = reports.run_status(run, {})
        with suppress(HillclimbError):  # It only saves a replay.
            run.journal.keep_status(listing.now)
        self._set_alarm(listing, run.state.resume_at)

    def changed(self, uid: int) -> Signal:
        """Return what fires for any change of one user's runs."""
        self._changed[uid].relay = self.any_changed
        return self._changed[uid]

    def of_user(self, uid: int | None) -> list[Listing]:
        """Oldest first. None means every user."""
        own = (each for each in self.listings.values() if uid in (None, each.uid))
        return sorted(own, key=lambda each: (each.number, each.created_at))

    def next_number(self) -> int:
        return max((each.number for each in self.listings.values()), default=0) + 1

    def statuses(self, listings: list[Listing]) -> list[RunStatus]:
        work = reports.work_by_search(self.services)
        return [
            reports.run_status(each.now, work, self.services.run_limit.place(each.uid, each.run_id))
            if isinstance(each.now, Run)
            else each.now
            for each in listings
        ]

    def status(self, listing: Listing) -> RunStatus:
        return self.statuses([listing])[0]

    def lessons_for(self, uid: int, site: Site) -> list[Lesson]:
        """Return what the user's last run on this problem, in this project, had learnt."""
        wanted = site.project, site.source, site.problem.metric
        for listing in reversed(self.of_user(uid)):
            now = listing.now
            if isinstance(now, RunStatus):
                alike = (now.project, now.source, now.metric) == wanted
            else:
                alike = (now.site.project, now.site.source, now.site.problem.metric) == wanted
            if alike and (lessons := self._lessons_of(listing)):
                return lessons
        return []

    def _lessons_of(self, listing: Listing) -> list[Lesson]:
        if run := listing.live:
            return run.state.memory.lessons() if run.site.settings.learning.enabled else []
        with suppress(HillclimbError), self.reading(listing) as journal:
            latest_first = reversed(journal.events_of(None, None))
            return next((e.lessons for e in latest_first if isinstance(e, LessonsKept)), [])
        return []

    def outline(self, listing: Listing) -> tuple[RunSpec, RunState]:
        """Fold only the events of the run as a whole, which are few."""
        with self.reading(listing) as journal:
            spec, _ = journal.header()
            state = RunState(spec)
            for event in journal.events_of(None, None):
                state.apply(event)
        return spec, state

    def open_journal(self, listing: Listing) -> Journal:
        if listing.damaged:
            raise FailedPrecondition(self.status(listing).reason)
        return Journal(listing.path)

    @contextmanager
    def reading(self, listing: Listing) -> Iterator[Journal]:
        with closing(self.open_journal(listing)) as journal:
            yield journal

    def _may_go_on(self, run_id: str) -> bool:
        """A journal that cannot be read now may be that of an active run."""
        listing = self.listings.get(run_id)
        return bool(listing and (listing.live or listing.alarm or listing.damaged))

    async def _drive(self, driver: Driver, run: Run, listing: Listing) -> None:
        try:
            with closing(run.journal):
                await driver.drive()
                self.lay_to_rest(run, listing)
        except Exception as error:  # One user's run must not bring the daemon down.
            log.exception("run failed", run=run.id)
            listing.now = failed_status(
                run.id, run.spec.owner.name, describe_bug(error), listing.created_at
            )
            run.announce()
        self.services.run_limit.leave(run.uid, run.id)
        self.services.scheduler.forget(run.spec.owner.name, run.id)
        self.active -= 1
        self._activity.fire()

    def _set_alarm(self, listing: Listing, resume_at: float | None) -> None:
        async def ring(alarm: anyio.CancelScope, at: float) -> None:
            with alarm:
                while (left_s := at - time.time()) > 0:  # noqa: ASYNC110
                    await anyio.sleep(min(left_s + 0.001, _LONGEST_SLEEP_S))
                try:
                    await self._wake(listing)
                except HillclimbError as fault:
                    log.error("cannot resume", run=listing.run_id, reason=str(fault))
            self.active -= 1
            self._activity.fire()

        if resume_at:
            listing.alarm = anyio.CancelScope()
            self.active += 1
            self._tasks.start_soon(ring, listing.alarm, resume_at)

    async def _wake(self, listing: Listing) -> None:
        """Go on with a paused run, if it is still due to once others have done with it."""
        while listing.run_id in self.entering:
            await self._transit_ended.wait()
        if not listing.alarm:
            return
        with self.in_transit(listing.run_id), ExitStack() as undo:
            journal = undo.enter_context(closing(self.open_journal(listing)))
            run = await Run.replayed(journal)
            resumed = SettingsChanged(
                settings=run.site.settings, routes=run.site.routes, reopens=False
            )
            run.record(resumed, StateChanged(state="queued", reason="resuming"))
            undo.pop_all()
        self.go_on(run)


def failed_status(run_id: str, owner: str, reason: str, created_at: float) -> RunStatus:
    return RunStatus(
        run_id=run_id, owner=owner, state="failed", reason=reason, created_at=created_at
    )
