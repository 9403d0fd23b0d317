"""Opening tune jobs, with values from the runner's tuner."""

import zlib
from functools import partial

import anyio

from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.tuning import candidate_to_tune
from hillclimbd.daemon.services import Services, with_retries
from hillclimbd.model.events import TrialOpened
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.steps import Observation, Proposal, Propose


class Tuner:
    def __init__(self, services: Services, run: Run, search: str) -> None:
        self._services = services
        self._run = run
        self._search = search
        self._tree = run.state.searches[search].tree
        self._proposing: list[Candidate] = []
        # Those for which the tuner found no values that had not been tried.
        self._exhausted: set[Candidate] = set()
        # One proposal at a time, so that each knows of the one before.
        self._turn = anyio.Lock()

    def claim(self) -> Candidate | None:
        """Return a candidate if the next job is to tune it. `open_trial` must follow."""
        candidate = candidate_to_tune(
            self._tree, self._run.context, self._proposing, self._exhausted
        )
        if candidate:
            self._proposing.append(candidate)
        return candidate

    async def open_trial(self, candidate: Candidate) -> Trial | None:
        try:
            with self._run.intake.while_open():
                async with self._turn:
                    proposal = await with_retries(partial(self._propose, candidate))
                    if proposal.values is None:
                        self._exhausted.add(candidate)
                        return None
                    opened = TrialOpened(
                        search=self._search,
                        candidate=candidate.id,
                        trial=len(candidate.trials),
                        params=proposal.values,
                    )
                    self._run.record(opened)
                    return candidate.trials[-1]
            return None
        finally:
            self._proposing.remove(candidate)

    async def _propose(self, candidate: Candidate) -> Proposal:
        run, waits = self._run, self._run.waits[self._search]
        with self._services.scheduler.chore(
            run.owner(self._search), f"{candidate.id} tuner"
        ) as chore:
            with waits.one("waiting"):
                floor = await chore.granted()
            loss = run.context.problem.objective.loss
            step = Propose(
                space=candidate.files.params or {},
                history=[
                    Observation(
                        values=trial.values or {},
                        ended=trial.settled,
                        loss=None if trial.score is None else loss(trial.adjusted_score),
                    )
                    for trial in self._tree.tuning_history(candidate)
                ],
                taken=[trial.values or {} for trial in candidate.trials],
                seed=zlib.crc32(
                    f"{run.context.settings.seed}/{candidate.name}/{len(candidate.trials)}".encode()
                )
                // 2,
                on=floor,
            )
            with waits.one("working"):
                return await self._services.runners.call(run.uid, step)
