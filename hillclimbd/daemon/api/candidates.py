"""Reads one candidate: its events from the journal, and its files through the runner."""

import re
from collections.abc import Sequence

import anyio

from hillclimb_client.protocol.errors import NotFound
from hillclimbd.daemon.api.requests import Diffed, Exported, Shown
from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.model.events import (
    AttemptEnded,
    CandidateEvent,
    CandidateJudged,
    CandidateOpened,
    Event,
    TrialJudged,
)
from hillclimbd.model.run_paths import candidate_folder
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.status import RunStatus
from hillclimbd.model.steps import Export, ReadCode, ReadDiff, ReadLogs, RunFiles, Version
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
            matches = _resolve(reference.partition("@")[0], self._status)
            self._events = next(filter(None, (journal.events_of(*each) for each in matches)), [])
        if not self._events or not isinstance(opened := self._events[0], CandidateOpened):
            if self._status.state == "failed" and reference == "best":
                raise NotFound(f"Run {entry.run_id} has no result: {self._status.reason}")
            raise NotFound(
                f"Run {entry.run_id} has no candidate {reference!r}. Name one like c003,"
                " s2/c003 or best; `hillclimb logs` lists them."
            )
        self._candidate = candidate = Candidate(opened)
        for event in self._events:
            if isinstance(event, CandidateEvent):
                candidate.apply(event)
        # The holdout or a confirmation may have preferred another trial than the best-scoring one.
        for best in filter(None, (search.best for search in self._status.searches)):
            if (best.search, best.candidate) == (candidate.search, candidate.id):
                candidate.best_trial, candidate.suspicious = best.trial, best.suspicious
                candidate.score = candidate.trial.score
        self._names_trial = "@" in reference
        if self._names_trial:
            _choose_trial(candidate, reference.partition("@")[2], self._events)
        self.name = candidate.name
        self.search = candidate.search
        # A draft or a seed has none, and is compared with the baseline.
        self.parent = candidate.parent or "c000"

    async def diff(self, after: "CandidateReader", for_commit: bool) -> Diffed:
        a, b = self._candidate, after._candidate
        # What is compared with the baseline is compared with it untuned.
        before = Version(
            search=a.search,
            candidate=a.id,
            values=(a.trials[0] if a.id == "c000" and not self._names_trial else a.trial).values,
        )
        step = ReadDiff(
            context=self._context,
            a=before,
            b=Version(search=b.search, candidate=b.id, values=b.trial.values),
            for_commit=for_commit,
        )
        if not b.written and b.id != "c000":
            raise NotFound(f"{b.name} has no files. `hillclimb show {b.name}` says why.")
        found = await self._runners.call(self._entry.uid, step)
        return Diffed(
            **dict(found), run_id=self._entry.run_id, a=a.name, b=b.name, b_trial=b.best_trial
        )

    async def show(self) -> Shown:
        candidate = self._candidate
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
            reviews=list(candidate.reviews),
            replicates=[each for _, each in sorted(candidate.trial.replicates.items())],
            tests=candidate.trial.tests,
            files=files,
            trial=candidate.best_trial,
        )

    async def export(self) -> Exported:
        candidate, trial = self._candidate, self._candidate.trial
        if candidate.score is None or not candidate.written:
            raise NotFound(f"{self.name} has no score. `hillclimb show {self.name}` says why.")
        run = trial.fresh or trial.typical
        holds = RunFiles(
            candidate=candidate.id,
            trial=trial.number,
            split=run.split,
            seed=run.seed,
            values=trial.values,
        )
        step = Export(context=self._context, search=self.search, holds=holds)
        folder = await self._runners.call(self._entry.uid, step)
        return Exported(**dict(await self.show()), folder=folder)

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


def _choose_trial(candidate: Candidate, number: str, events: Sequence[Event]) -> None:
    if number not in map(str, range(len(candidate.trials))):
        last = len(candidate.trials) - 1
        raise NotFound(f"{candidate.name} has the trials 0 to {last}, and no trial {number!r:.20}.")
    candidate.best_trial = int(number)
    candidate.score, candidate.status, candidate.reason = candidate.trial.score, "pending", None
    for each in events:
        if isinstance(each, CandidateJudged | TrialJudged) and each.trial == candidate.best_trial:
            candidate.status, candidate.reason = each.status, each.reason
    if candidate.trial.failure:  # It may have been withdrawn since.
        candidate.status, candidate.reason = "buggy", candidate.trial.failure.error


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
