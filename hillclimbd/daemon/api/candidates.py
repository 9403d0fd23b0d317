"""Reads one candidate: its events from the journal, and its files through the runner."""

import re

import anyio

from hillclimb_client.protocol.errors import NotFound
from hillclimbd.daemon.api.requests import Shown
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.model.events import AttemptEnded, CandidateEvent, CandidateOpened
from hillclimbd.model.run_paths import candidate_folder
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.status import RunStatus
from hillclimbd.model.steps import ReadCode, ReadLogs
from hillclimbd.rpc.link import Emit

# Logs grow without an event, so a follower has to look again.
_LOG_PAUSE_S = 0.2


class CandidateReader:
    def __init__(self, registry: Registry, entry: RunEntry, reference: str) -> None:
        self._entry = entry
        self._runners = registry.services.runners
        with registry.reading(entry) as journal:
            self._context = journal.header()[0].context
            self._status = registry.status(entry)
            matches = _resolve(reference, self._status)
            self._events = next(filter(None, (journal.events_of(*each) for each in matches)), [])
        if not self._events or not isinstance(opened := self._events[0], CandidateOpened):
            raise NotFound(
                f"Run {entry.run_id} has no candidate {reference!r}. Name one like c003,"
                " s2/c003 or best; `hillclimb logs` lists them."
            )
        self._candidate = Candidate(opened)

    async def show(self) -> Shown:
        candidate = self._candidate
        for event in self._events:
            if isinstance(event, CandidateEvent):
                candidate.apply(event)
        # The holdout or a confirmation may have preferred another trial than the best-scoring one.
        for best in filter(None, (search.best for search in self._status.searches)):
            if (best.search, best.candidate) == (candidate.search, candidate.id):
                candidate.best_trial = best.trial
                candidate.score = candidate.trial.score
        step = ReadCode(
            context=self._context,
            search=candidate.search,
            candidate=candidate.id,
            values=candidate.trial.values,
        )
        files = await self._runners.call(self._entry.uid, step)
        return Shown(
            **dict(candidate.summary()),
            run_id=self._entry.run_id,
            path=candidate_folder(self._context.folder, candidate.search, candidate.id),
            attempts=[each for each in self._events if isinstance(each, AttemptEnded)],
            replicates=[each for _, each in sorted(candidate.trial.replicates.items())],
            tests=candidate.trial.tests,
            files=files,
        )

    async def stream_logs(self, emit: Emit, follow: bool) -> None:
        search, candidate = self._candidate.search, self._candidate.id
        offsets: dict[str, int] = {}
        while True:
            run = self._entry.live
            may_grow = run and candidate in run.state.searches[search].tree.unsettled
            step = ReadLogs(
                context=self._context, search=search, candidate=candidate, offsets=offsets
            )
            batch = await self._runners.call(self._entry.uid, step)
            for piece in batch:
                offsets[piece.name] = piece.end
                await emit({"name": piece.name, "text": piece.text})
            if not batch:
                if not (follow and may_grow):
                    return
                await anyio.sleep(_LOG_PAUSE_S)


def _resolve(reference: str, status: RunStatus) -> list[tuple[str, str]]:
    """List the searches and ids that a reference may mean. The leading search comes first."""
    search, _, name = reference.rpartition("/")
    leader = status.best.search if status.best else None
    searches = sorted(status.searches, key=lambda each: each.search != leader)
    searches = [each for each in searches if search in ("", each.search)]
    if name == "best":
        return [(each.search, each.best.candidate) for each in searches if each.best]
    number = re.fullmatch(r"c?(\d{1,9})", name)
    return [(each.search, f"c{int(number[1]):03d}") for each in searches] if number else []
