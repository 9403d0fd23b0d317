"""Where a search's programs come from: starting points, agents and the parameter tuner."""

import zlib
from functools import partial
from typing import Protocol

from hillclimbd.daemon.engine.attempt import AttemptJob
from hillclimbd.daemon.engine.extensions import Extensions
from hillclimbd.daemon.engine.review import ReviewJob
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.services import StepSender, with_retries
from hillclimbd.model.events import CandidateOpened
from hillclimbd.model.outcomes import Written
from hillclimbd.model.params import Values
from hillclimbd.model.repository_steps import Trim
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.steps import CopyStartingPoint, Observation, Propose


class CandidateSource(Protocol):
    async def copy_starting_point(self, name: str, seed: int | str | None) -> Written:
        """Make the files of the baseline, a seed or an addition those of this candidate."""

    async def write(self, unfinished: Candidate | None) -> Candidate | None:
        """Record the next candidate, or go on with one. Return it if it has files to score."""

    async def propose_values(self, candidate: Candidate) -> Values | None:
        """Return parameter values that it has not been tried with, if there are any."""

    async def review(self, candidate: Candidate) -> None:
        """Record a model's review of its change to a repository, if one can be had."""

    async def trim(self, opened: CandidateOpened) -> Written:
        """Make the files of a candidate that lacks some parts of its parent's change."""


class RunnerSource:
    """The real source: it sends each request to the user's runner as a step."""

    def __init__(self, sender: StepSender, run: Run) -> None:
        self._sender = sender
        self._run = run
        self._extensions = Extensions(sender, run)
        # Candidates whose jobs ended early, when the search seemed to be over.
        self._left_open: dict[str, Candidate] = {}

    async def copy_starting_point(self, name: str, seed: int | str | None) -> Written:
        context, search = self._run.context, self._sender.search
        step = CopyStartingPoint(context=context, search=search, candidate=name, seed=seed)
        return await self._sender.send_with_retries(step)

    async def write(self, unfinished: Candidate | None) -> Candidate | None:
        if candidate := unfinished or next(iter(self._left_open.values()), None):
            self._left_open.pop(candidate.id, None)
        job = AttemptJob(self._sender, self._run, self._extensions, candidate)
        written = await job.write()
        if not written and job.candidate and not job.candidate.settled:
            self._left_open[job.candidate.id] = job.candidate
        return written

    async def propose_values(self, candidate: Candidate) -> Values | None:
        return await with_retries(partial(self._ask_tuner, candidate))

    async def review(self, candidate: Candidate) -> None:
        await ReviewJob(self._sender, self._run, self._extensions, candidate).review()

    async def trim(self, opened: CandidateOpened) -> Written:
        parent = self._run.state.candidate(f"{opened.search}/{opened.parent}")
        step = Trim(
            context=self._run.context,
            search=opened.search,
            candidate=opened.candidate,
            parent=parent.id,
            values=parent.trial.values,
            dropped=opened.dropped or [],
        )
        return await self._sender.send_with_retries(step)

    async def _ask_tuner(self, candidate: Candidate) -> Values | None:
        run, sender = self._run, self._sender
        tree, waits = run.state.searches[sender.search].tree, run.waits[sender.search]
        with sender.services.scheduler.chore(sender.owner, f"{candidate.id} tuner") as chore:
            with waits.one("waiting"):
                floor = await chore.granted()
            history = [
                Observation(
                    values=trial.values or {},
                    ended=trial.settled,
                    loss=None
                    if trial.score is None or trial.standing.missed
                    else tree.objective.loss(trial.adjusted_score),
                )
                for trial in tree.tuning_history(candidate)
            ]
            seed = f"{run.context.settings.seed}/{candidate.name}/{len(candidate.trials)}"
            step = Propose(
                space=candidate.files.params or {},
                history=history,
                taken=[trial.values or {} for trial in candidate.trials],
                seed=zlib.crc32(seed.encode()) // 2,
                on=floor,
            )
            with waits.one("working"):
                return await sender.send(step)
