"""Choosing a candidate to tune, and opening a trial of it with new parameter values."""

import anyio

from hillclimbd.daemon.engine.candidate_source import CandidateSource
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.tuning import candidate_to_tune
from hillclimbd.model.events import TrialOpened
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.trial import Trial


class Tuner:
    def __init__(self, run: Run, search: str, source: CandidateSource) -> None:
        self._source = source
        self._run = run
        self._search = search
        self._tree = run.state.searches[search].tree
        self._proposing: list[Candidate] = []
        # Those for which the tuner found no values that had not been tried.
        self._exhausted: set[Candidate] = set()
        # One proposal at a time, so that each knows of the one before.
        self._turn = anyio.Lock()

    def reserve(self) -> Candidate | None:
        """Return a candidate if the next job is to tune it. `open_trial` must follow."""
        candidate = candidate_to_tune(
            self._tree, self._run.context, self._proposing, self._exhausted
        )
        if candidate:
            self._proposing.append(candidate)
        return candidate

    async def open_trial(self, candidate: Candidate) -> Trial | None:
        try:
            with self._run.new_jobs_gate.until_closed():
                async with self._turn:
                    if (values := await self._source.propose_values(candidate)) is None:
                        self._exhausted.add(candidate)
                        return None
                    opened = TrialOpened(
                        search=self._search,
                        candidate=candidate.id,
                        trial=len(candidate.trials),
                        params=values,
                    )
                    self._run.record(opened)
                    return candidate.trials[-1]
            return None
        finally:
            self._proposing.remove(candidate)
