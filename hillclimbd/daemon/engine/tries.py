"""`hillclimb try`: scoring an agent's work so far, while its call goes on."""

import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError, ResourceExhausted
from hillclimbd.daemon.engine.evaluator import LocalEvaluator
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search.prompts import feedback
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.status import Tried
from hillclimbd.model.steps import Assignment, HoldClock
from hillclimbd.system.tasks import Gate, Signal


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
                    replicate = await self._replicate()
                    self._run.record(replicate)
                return Tried(
                    metric=self._run.context.problem.metric,
                    score=replicate.score,
                    feedback=feedback(replicate, self._run.context),
                    flags=replicate.flags,
                    tries_left=limit - candidate.tries,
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

    async def _replicate(self) -> ReplicateEnded:
        run, candidate, problem = self._run, self._candidate, self._run.context.problem
        about = {"search": candidate.search, "candidate": candidate.id, "trial": candidate.tries}
        about |= {"split": "try", "seed": 0}
        task = {"context": run.context, "values": None, "seeded": problem.n_replicates > 1}
        evaluator = LocalEvaluator(self._sender, for_agent=True)
        [measured], queued_s = await evaluator.measure(
            [Assignment.model_validate(about | task)],
            run.context.needs(timed=False),
            f"{candidate.id} try {candidate.tries}",
        )
        if problem.isolation == "machine":  # A try never has the machine to itself.
            measured = measured.as_disturbed()
        return ReplicateEnded.model_validate(dict(measured) | about | {"queued_s": queued_s})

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
