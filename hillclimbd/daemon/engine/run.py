"""An active run: its journal, the state built from it, its clocks, and how it is halted."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio.lowlevel import checkpoint

from hillclimb_client.protocol.errors import HillclimbError
from hillclimbd.daemon.engine.build_folders import BuildFolders, Key, key_of
from hillclimbd.daemon.engine.clocks import Clock, RunClock, WaitClock
from hillclimbd.daemon.engine.cost_cap import CostCap
from hillclimbd.daemon.scheduler.usage_totals import UsageTotals
from hillclimbd.daemon.search import stop_conditions
from hillclimbd.daemon.search.state import RunState
from hillclimbd.daemon.search.verdict import Conclusion
from hillclimbd.daemon.store.journal import Journal
from hillclimbd.model import events
from hillclimbd.model.events import Event, Reason, RestState
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.routes import Route, Routes, all_direct
from hillclimbd.model.run import RunContext, RunSpec
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.status import Work
from hillclimbd.model.visible_gpus import VisibleGpus
from hillclimbd.system import fast_startup
from hillclimbd.system.tasks import Gate, Signal

_EVENTS_IN_A_TURN = 20
# Keeps a clock that stopped just short of its limit from being polled without pause.
_STOPPED_CLOCK_S = 0.5


class Run:
    def __init__(
        self, spec: RunSpec, journal: Journal, state: RunState, now: Clock = time.monotonic
    ) -> None:
        self.id = spec.context.run_id
        self.uid = spec.owner.uid
        self.spec = spec
        self.journal = journal
        self.state = state
        self.clock = RunClock(self.state.elapsed_s, now)
        self.waits = {
            name: WaitClock(each.waited_s, self.clock) for name, each in self.state.searches.items()
        }
        self.cost_cap = CostCap(self.state)
        self.build_folders = BuildFolders(self._leaders)
        # By their width, how many leases could run at once.
        self.capacity: Callable[[int], int] = lambda _: 1
        # Told of what the run spends from now on.
        self.totals: UsageTotals | None = None
        # What jobs wait for outside the scheduler's queues, each with its search.
        self.other_waits: list[tuple[str, Work]] = []
        # Shown in place of the journaled reason, such as a line of the runtime's build.
        self.progress: str | None = None
        self.changed = Signal()
        # The time budget closes the first two gates. Only a halt closes the third.
        self.new_jobs_gate = Gate()
        self.running_jobs_gate = Gate()
        self.verdict_gate = Gate()
        # Each wakes a search to look at its jobs again.
        self.wakeups = {name: Signal() for name in self.state.searches}
        self.settings_changed = Signal()

    @classmethod
    async def replayed(cls, journal: Journal) -> "Run":
        """A long journal takes many seconds, in which the daemon must go on serving."""
        spec, _ = journal.header()
        state = RunState(spec)
        with fast_startup.gc_paused():
            for event in journal.replay():
                state.apply(event)
                if event.seq % _EVENTS_IN_A_TURN == 0:
                    await checkpoint()
        return cls(spec, journal, state)

    @property
    def context(self) -> RunContext:
        return self.state.context

    @property
    def has_ended(self) -> bool:
        return all(map(self.state.is_idle, self.state.searches.values()))

    def _leaders(self) -> Iterator[Key]:
        leaders = filter(None, (each.tree.leader for each in self.state.searches.values()))
        return (key_of(each.search, each.id, trial.number) for each, trial in leaders)

    def pick_route(self, routes: list[Route]) -> Route:
        settings = self.context.settings
        return self.state.mix.pick(routes, settings.adaptive_mix, settings.seed)

    def reason_to_end(self, search: str, promised: int = 0) -> Reason | None:
        if self.state.returns_to:
            return stop_conditions.earlier_reason(self.state, self.state.searches[search])
        tree = self.state.searches[search].tree
        concurrency = self.context.settings.concurrency
        # An agent that is a process keeps a core from the verifiers.
        floor = not all_direct(self.context.routes)
        places = max(
            (self.capacity(concurrency.solution_cpus) - floor) // len(self.state.searches), 1
        )
        reason = stop_conditions.reason_to_end(
            self.state, tree, self.clock.elapsed_s, promised, places
        )
        if not reason and self.cost_cap.empty:
            cap = self.context.settings.budget.max_cost_usd
            return Reason("max_cost_usd", f"reached budget.max_cost_usd (${cap:g})")
        return reason

    def check_time(self) -> float:
        """Open or close the gates as the budget says, and return the time until that changes."""
        budget, waits = self.context.settings.budget, [math.inf]
        for gate, grace in (self.new_jobs_gate, 0), (self.running_jobs_gate, budget.grace):
            if (left_s := budget.time_limit_s + grace - self.clock.elapsed_s) <= 0:
                gate.close()
                continue
            waits.append(left_s)
            if not self.state.halt:
                gate.open()
        return min(waits)

    async def enforce_time_budget(self) -> None:
        while True:
            # The event loop's clock is coarser than the run's, and may wake us early.
            late_s = 0.001 if self.clock.runs else _STOPPED_CLOCK_S
            with anyio.move_on_after(self.check_time() + late_s):
                await self.settings_changed.wait()

    def end_search(self, search: str, conclusion: Conclusion) -> None:
        """Do nothing if its budget has grown meanwhile."""
        if reason := self.reason_to_end(search):
            cut_short = (
                each.judgement("abandoned", reason="the budget ran out first")
                for each in self.state.searches[search].tree.unsettled.values()
            )
            self.record(
                *(verdict.model_copy(update={"cut_short": True}) for verdict in cut_short),
                events.SearchEnded(search=search, **reason.fields, **conclusion._asdict()),
            )
            self.wake_searches()

    def change_settings(
        self, settings: RunSettings, routes: Routes, visible_gpus: VisibleGpus, reopens: bool
    ) -> None:
        before = self.context.settings.concurrency.parallel_agents
        self.record(
            events.SettingsChanged(
                settings=settings, routes=routes, visible_gpus=visible_gpus, reopens=reopens
            )
        )
        if (stated := settings.concurrency.parallel_agents) not in (before, "auto"):
            reason = Reason("set", "it was set")
            for search in self.state.searches:
                self.change_job_limit(search, int(stated), reason, automatic=False)
        self.cost_cap.empty = False
        if self.state.state == "running":
            self.check_time()
        self.settings_changed.fire()
        self.wake_searches()

    def change_job_limit(self, search: str, to: int, reason: Reason, automatic: bool) -> None:
        before = self.state.searches[search].controller.job_limit
        change = {"search": search, "from": before, "to": to, "automatic": automatic}
        self.record(events.ConcurrencyChanged.model_validate(change | reason.fields))

    def wake_searches(self) -> None:
        for wakeup in self.wakeups.values():
            wakeup.fire()

    def record(self, *new: Event) -> None:
        """Commit, then apply, with no await between: nothing sees what a crash could undo."""
        timed = [
            event.model_copy(update={"waited_s": self.waits[event.search].elapsed_s})
            if isinstance(event, events.OfSearch)
            else event
            for event in new
        ]
        for event in self.journal.append(timed, self.state.seq, self.clock.elapsed_s):
            self.state.apply(event)
            if isinstance(event, AttemptOutcome) and self.totals:
                self.totals.add(self.spec.owner.name, tokens=event.tokens, cost_usd=event.cost_usd)
        self.announce()

    def notice(self, text: str) -> None:
        """Tell the user something, once."""
        if text not in self.state.notices:
            with suppress(HillclimbError):
                self.record(events.Noticed(text=text))

    def announce(self, progress: str | None = None) -> None:
        self.progress = progress
        self.changed.fire()

    @contextmanager
    def showing_wait(self, search: str, purpose: str, awaited: Reason) -> Iterator[None]:
        code, text = awaited
        wait = search, Work(purpose=purpose, waits_for=text, wait_code=code, since=time.time())
        self.other_waits.append(wait)
        self.announce()
        try:
            yield
        finally:
            self.other_waits.remove(wait)

    def halt(
        self, state: RestState, reason: Reason, graceful: bool, resume_at: float | None = None
    ) -> None:
        """Bring the run to rest. A graceful halt lets the jobs in flight finish."""
        if self.state.halt is None or state == "stopped":
            halt = events.HaltAsked(state=state, **reason.fields, resume_at=resume_at)
            # The fault that halts the run may be the journal's own.
            with suppress(HillclimbError):
                self.record(halt)
            self.state.halt = halt
        self.new_jobs_gate.close()
        self.verdict_gate.close()
        self.wake_searches()
        if not graceful:
            self.running_jobs_gate.close()

    def pause_for(self, fault: BaseException | Reason) -> None:
        code, text = fault if isinstance(fault, Reason) else Reason.of(fault)
        self.halt("paused", Reason(code, f"{text} Then: hillclimb resume {self.id}"), graceful=True)
