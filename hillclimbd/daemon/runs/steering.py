"""`hint`, `focus`, `reject` and `add`, on a run in progress or at rest. Each is an event."""

import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from hillclimb_client.protocol.replies import ACTIVE_STATES
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.daemon.search.trimming import untrimmed
from hillclimbd.model import events
from hillclimbd.model.events import Event
from hillclimbd.model.steps import Open, ReadAddition

_MOST_HINTS = 50

# Returns the events of an act, or raises if the run does not allow it.
Act = Callable[[Run], Sequence[Event]]


class Steering:
    """Candidates are named in full, as `s1/c003`."""

    def __init__(self, registry: Registry, entry: RunEntry) -> None:
        self._registry = registry
        self._entry = entry

    async def hint(self, text: str) -> list[str]:
        """Return warnings."""
        async with self._opened() as run:
            if len(run.state.hints) >= _MOST_HINTS:
                raise InvalidArgument(f"A run has at most {_MOST_HINTS} hints. --remove one first.")
            if text not in run.state.hints.values():
                run.record(events.HintChanged(number=run.state.last_hint + 1, text=text))
        unread = "The agent `mutate` reads no prompt, so it will not see the hint."
        return [unread] * run.context.blind

    async def remove_hint(self, number: int) -> None:
        async with self._opened() as run:
            if number not in run.state.hints:
                raise NotFound(f"Run {run.id} has no hint {number}. --list shows their numbers.")
            run.record(events.HintChanged(number=number, text=None))

    async def focus(self, name: str | None) -> list[str]:
        """Return warnings. None ends the focus of all searches."""
        async with self._opened() as run:
            searches = run.state.searches
            if name is None:
                focused = (each for each in searches if searches[each].tree.focus)
                run.record(*(events.FocusChanged(search=each, on=None) for each in focused))
                return []
            if (candidate := run.state.candidate(name)).rejected:
                raise FailedPrecondition(f"{name} is rejected. `reject --undo` takes that back.")
            if not (candidate.settled and candidate.evaluated):
                why = candidate.reason or "it has no code, or has not been scored yet"
                raise FailedPrecondition(f"{name} cannot be built on: {why}. Name another.")
            run.record(events.FocusChanged(search=candidate.search, on=candidate.id))
        return [f"Only {candidate.search} has it. The other searches go on."] * (len(searches) > 1)

    async def reject(
        self, name: str, why: str | None, undo: bool, environment: dict[str, str]
    ) -> None:
        def act(run: Run) -> list[Event]:
            named = run.state.candidate(name)
            tree = run.state.searches[named.search].tree
            # A trimmed change stands for the whole one, which would only take its place.
            root = untrimmed(tree, named)
            if root.id == "c000":
                raise InvalidArgument(
                    "The baseline cannot be rejected, since the verdict compares with it. Submit a"
                    " new run with another."
                )
            if undo and root.id not in root.rejected:
                above = f" Its ancestor {min(root.rejected)} was." if root.rejected else ""
                raise FailedPrecondition(f"{name} was not rejected.{above}")
            return [
                events.CandidateRejected(
                    search=root.search,
                    candidate=each.id,
                    root=root.id,
                    why=why if each is root else None,
                    undo=undo,
                )
                for each in reversed(tree.family(root))
            ]

        await self._change_result(act, environment)

    async def add(self, path: str, environment: dict[str, str]) -> str:
        """Return the new candidate's name. It joins the search that has the result."""
        entry, stored_as = self._entry, secrets.token_hex(8)
        context = self._registry.run_state(entry)[1].context
        step = ReadAddition(
            context=context, path=path, stored_as=stored_as, environment=environment
        )
        files = await self._registry.services.runners.call(entry.uid, step)
        while (run := entry.live) and not _has_its_starting_points(run):
            await run.changed.wait()
        names = []

        def act(run: Run) -> list[Event]:
            if not _has_its_starting_points(run):
                raise FailedPrecondition(
                    f"Run {run.id} has not scored its baseline. Resume it first."
                )
            search = run.state.leading_search
            name = run.state.searches[search].tree.next_id
            names.append(f"{search}/{name}")
            about = {"source": path, "stored_as": stored_as, **dict(files)}
            return [
                events.CandidateOpened(search=search, candidate=name, operator="added", **about)
            ]

        await self._change_result(act, environment)
        return names[-1]

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Run]:
        """For an act that needs nothing measured, and so leaves a run at rest as it is."""
        registry, entry = self._registry, self._entry
        await registry.until_available(entry)
        if entry.live:
            yield entry.live
            return
        with registry.marking_busy(entry.run_id), registry.reading(entry) as journal:
            yield (run := _require_at_rest(await Run.replayed(journal)))
            entry.cancel_timer()
            registry.store_final_status(run, registry.register(run))

    async def _change_result(self, act: Act, environment: dict[str, str]) -> None:
        registry, entry = self._registry, self._entry
        await registry.until_available(entry)
        while run := entry.live:
            if not (run.state.halt or run.has_ended):
                run.record(*act(run))
                run.wake_searches()
                return
            await run.changed.wait()
            await registry.until_available(entry)
        with registry.reserving_place(entry.owner, entry.run_id, queue=True) as undo:
            journal = registry.open_journal(entry)
            undo.callback(journal.close)
            run = _require_at_rest(await Run.replayed(journal))
            acted = act(run)
            with anyio.CancelScope(shield=True):
                await self._leave_rest(run, acted, environment)
                undo.pop_all()

    async def _leave_rest(self, run: Run, acted: Sequence[Event], offered: dict[str, str]) -> None:
        registry, context = self._registry, run.context
        # A run that is due to resume still has its own environment.
        environment = None if run.state.resume_at else offered
        step = Open(context=context, environment=environment, only_reviews=True)
        async with registry.cleanup.guarding(run.uid, run.id) if environment else nullcontext():
            runtime_ready = await registry.services.runners.call(run.uid, step)
            why = events.Reason(events.STEERED, "choosing its result anew")
            run.record(events.StateChanged(state="queued", **why.fields), *acted)
            registry.activate(run, runtime_ready)


def _require_at_rest(run: Run) -> Run:
    if run.state.state in ACTIVE_STATES:  # A full disk kept its end out of the journal.
        raise FailedPrecondition(f"Run {run.id} did not come to rest cleanly. Resume it first.")
    return run


def _has_its_starting_points(run: Run) -> bool:
    """Their ids are fixed, so they come before any addition."""
    last = f"c{run.spec.seed_count:03d}"
    trees = (search.tree for search in run.state.searches.values())
    return all(last in tree.candidates and tree.candidates[last].settled for tree in trees)
