"""`hillclimb try`: scoring an agent's work so far, while its call goes on."""

import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError, ResourceExhausted
from hillclimb_client.protocol.replies import Comparison
from hillclimbd.daemon.engine.build_folders import key_of
from hillclimbd.daemon.engine.compare import Sampling, SideFailed, compare_subjects
from hillclimbd.daemon.engine.evaluator import LocalEvaluator
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.prompts import feedback
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.events import ReplicateEnded, TestsEnded
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.repository_steps import KeepTry
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.status import Tried
from hillclimbd.model.steps import Assignment, HoldClock
from hillclimbd.system.tasks import Gate, Signal

_COMPARING_S = 8.0


async def _ignore(_progress: object) -> None:
    """An agent hears only the result."""


class TryHandler:
    """Takes the tries of one agent call, one at a time. Only that call knows its token."""

    def __init__(self, sender: StepSender, run: Run, candidate: Candidate) -> None:
        self.token = secrets.token_hex(16)
        # Cuts off a call whose supervisor hangs.
        self.timer = anyio.CancelScope()
        self._sender = sender
        self._run = run
        self._candidate = candidate
        self._open = Gate()
        self._busy = False
        self._ended = Signal()

    async def score(self) -> Tried:
        candidate, limit = self._candidate, self._run.context.settings.budget.max_tries
        if self._busy:
            raise ResourceExhausted(
                f"Try {candidate.tries} of {candidate.id} is still running. Wait for it to end."
            )
        if candidate.tries >= limit:
            raise ResourceExhausted(
                f"This attempt has used its {limit} tries (budget.max_tries). Finish your"
                " solution; it is scored when you exit."
            )
        # Counted now, or an agent that hangs up on each try could take cores without end.
        candidate.tries += 1
        self._busy = True
        try:
            with self._open.until_closed():
                async with self._agent_clock_held():
                    is_change = self._run.context.problem.repository
                    replicate, compared = await (
                        self._compare() if is_change else self._replicate()
                    )
                    self._run.record(replicate)
                return Tried(
                    metric=self._run.context.problem.metric,
                    score=replicate.score,
                    feedback=feedback(
                        replicate,
                        self._run.state.searches[candidate.search].tree,
                        self._run.context,
                    ),
                    flags=replicate.flags,
                    tries_left=limit - candidate.tries,
                    comparison=compared and dict(compared),
                )
            raise FailedPrecondition("The attempt has ended.")
        except FailedPrecondition:
            candidate.tries -= 1  # There was nothing to score, so no core was used.
            raise
        finally:
            self._busy = False
            self._ended.fire()

    @asynccontextmanager
    async def accepting(self) -> AsyncIterator[Self]:
        """A try may be on the floor, so it must be over before the call gives back its slot."""
        handlers, key = self._sender.services.tries, (self._run.uid, self.token)
        handlers[key] = self.score
        try:
            yield self
        finally:
            del handlers[key]
            self._open.close()
            with anyio.CancelScope(shield=True):
                while self._busy:
                    await self._ended.wait()

    @property
    def _about(self) -> dict[str, object]:
        candidate = self._candidate
        names = {"search": candidate.search, "candidate": candidate.id}
        return {**names, "trial": candidate.tries, "split": "try", "seed": 0}

    async def _compare(self) -> tuple[ReplicateEnded, Comparison | None]:
        """Build and test a change, and pair it with its last ancestor that passed."""
        run, candidate = self._run, self._candidate
        tree = run.state.searches[candidate.search].tree
        await self._sender.send(KeepTry(try_token=self.token))
        evaluator = LocalEvaluator(self._sender, for_agent=True, build_folders=run.build_folders)
        measurer = Measurer(evaluator, run.context, candidate.search)
        start = tree.scored_ancestor(candidate)
        subjects = Subject(start.id, start.trial), Subject(candidate.id, Trial(0), candidate.tries)
        runs: list[ReplicateEnded | TestsEnded] = []
        compared = None
        keys = (key_of(candidate.search, each.candidate, each.trial.number) for each in subjects)
        with run.build_folders.keeping(*keys), suppress(SideFailed):
            runs += [await measurer.tests(subjects[1])] if run.context.problem.has_tests else []
            if not (runs and runs[-1].error):
                sampling = Sampling(None, _COMPARING_S, _ignore)
                compared = await compare_subjects(
                    measurer,
                    subjects,
                    sampling,
                    tree.may_run_together,
                    tree.take_seed,
                    lambda _, own: runs.append(own),
                )
        figures = runs[-1].model_dump(include={*Measurement.model_fields, "queued_s"})
        figures |= {"score": compared["b"]["median"]} if compared else {}
        return ReplicateEnded.model_validate(figures | self._about), compared

    async def _replicate(self) -> tuple[ReplicateEnded, None]:
        run, candidate, problem = self._run, self._candidate, self._run.context.problem
        about = self._about
        task = {"context": run.context, "values": None, "seeded": problem.n_replicates > 1}
        evaluator = LocalEvaluator(self._sender, for_agent=True)
        [measured], queued_s = await evaluator.measure(
            [Assignment.model_validate(about | task)],
            run.context.needs(timed=False),
            f"{candidate.id} try {candidate.tries}",
        )
        if problem.isolation == "machine":  # A try never has the machine to itself.
            measured = measured.as_disturbed()
        return ReplicateEnded.model_validate(dict(measured) | about | {"queued_s": queued_s}), None

    @asynccontextmanager
    async def _agent_clock_held(self) -> AsyncIterator[None]:
        """An agent that waits for its score has neither stalled nor used its time."""
        left_s, self.timer.deadline = self.timer.deadline - anyio.current_time(), math.inf
        try:
            await self._sender.send(HoldClock(try_token=self.token, held=True))
            yield
        finally:
            self.timer.deadline = anyio.current_time() + left_s
            with anyio.CancelScope(shield=True), suppress(HillclimbError):
                await self._sender.send(HoldClock(try_token=self.token, held=False))
