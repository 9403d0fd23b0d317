"""A run in memory: its journal, the fold over it, and its clocks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hillclimb_client.errors import HillclimbError
from hillclimbd.engine.clocks import RunClock, WaitClock
from hillclimbd.engine.purse import Purse
from hillclimbd.model.events import Event, HaltAsked, OfSearch, RestState
from hillclimbd.model.run import RunSpec, Site
from hillclimbd.model.status import Work
from hillclimbd.scheduler.fair_queue import Owner
from hillclimbd.search.state import RunState
from hillclimbd.store.journal import Journal
from hillclimbd.tasks import Gate, Signal


class Run:
    def __init__(self, spec: RunSpec, journal: Journal) -> None:
        self.id = spec.site.run_id
        self.uid = spec.owner.uid
        self.spec = spec
        self.journal = journal
        self.state = RunState(spec)
        for event in journal.replay():
            self.state.apply(event)
        self.clock = RunClock(self.state.elapsed_s)
        self.waits = {
            name: WaitClock(each.waited_s, self.clock) for name, each in self.state.searches.items()
        }
        self.purse = Purse(self.state)
        # What jobs wait for outside the scheduler's queues, each with its search.
        self.other_waits: list[tuple[str, Work]] = []
        # Shown in place of the journaled reason, such as a line of the runtime's build.
        self.progress: str | None = None
        # Counts what `changed` has fired for, so that a busy reader can tell what it missed.
        self.revision = 0
        self.changed = Signal()
        # Closing `intake` starts nothing new. Closing `work` ends what has started.
        self.intake = Gate()
        self.work = Gate()

    @property
    def site(self) -> Site:
        return self.state.site

    def owner(self, search: str = "") -> Owner:
        return Owner(self.spec.owner.name, self.id, search)

    def record(self, *events: Event) -> None:
        """Commit, then apply, with no await between: nothing sees what a crash could undo."""
        timed = [
            event.model_copy(update={"waited_s": self.waits[event.search].elapsed_s})
            if isinstance(event, OfSearch)
            else event
            for event in events
        ]
        for event in self.journal.append(timed, self.state.seq, self.clock.elapsed_s):
            self.state.apply(event)
        self.announce()

    def announce(self, progress: str | None = None) -> None:
        self.progress = progress
        self.revision += 1
        self.changed.fire()

    @contextmanager
    def showing_wait(self, search: str, purpose: str, awaited: str) -> Iterator[None]:
        wait = (
            search,
            Work(purpose=purpose, cores=[], waits_for=awaited, place=None, since=time.time()),
        )
        self.other_waits.append(wait)
        self.announce()
        try:
            yield
        finally:
            self.other_waits.remove(wait)

    def halt(
        self, state: RestState, reason: str, graceful: bool, resume_at: float | None = None
    ) -> None:
        """Bring the run to rest. A graceful halt lets the jobs in flight finish."""
        if self.state.halt is None or state == "stopped":
            halt = HaltAsked(state=state, reason=reason, resume_at=resume_at)
            # The fault that halts the run may be the journal's own.
            with suppress(HillclimbError):
                self.record(halt)
            self.state.halt = halt
        self.intake.close()
        if not graceful:
            self.work.close()

    def pause_for(self, fault: object) -> None:
        self.halt("paused", f"{fault} Then: hillclimb resume {self.id}", graceful=True)
