"""`hillclimb try`: scoring an agent's work so far, while its call goes on."""

import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from hillclimb_client.errors import FailedPrecondition, HillclimbError, ResourceExhausted
from hillclimbd.engine.run import Run
from hillclimbd.engine.services import Services
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.status import Tried
from hillclimbd.model.steps import HoldClock, Replicate
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.prompts import feedback
from hillclimbd.tasks import Gate, Signal


class Desk:
    """Takes the tries of one agent call, one at a time. Only that call knows its token."""

    def __init__(self, services: Services, run: Run, candidate: Candidate) -> None:
        self.token = secrets.token_hex(16)
        # Cuts off a call whose supervisor hangs.
        self.timer = anyio.CancelScope()
        self._services = services
        self._run = run
        self._candidate = candidate
        self._open = Gate()
        self._busy = False
        self._ended = Signal()

    async def score(self) -> Tried:
        candidate, limit = self._candidate, self._run.site.settings.budget.max_tries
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
            with self._open.while_open():
                async with self._agent_clock_held():
                    replicate = await self._replicate()
                    self._run.record(replicate)
                return Tried(
                    metric=self._run.site.problem.metric,
                    score=replicate.score,
                    feedback=feedback(replicate, self._run.site),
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

    async def close(self) -> None:
        self._open.close()
        while self._busy:
            await self._ended.wait()

    async def _replicate(self) -> ReplicateEnded:
        run, candidate = self._run, self._candidate
        needs = run.site.needs(timed=False)
        purpose = f"{candidate.id} try {candidate.tries}"
        scheduler = self._services.scheduler
        with scheduler.lease(run.owner(candidate.search), needs, purpose, for_agent=True) as lease:
            step = Replicate(
                site=run.site,
                search=candidate.search,
                candidate=candidate.id,
                split="try",
                trial=candidate.tries,
                values=None,
                seed=0,
                seeded=run.site.problem.n_replicates > 1,
                on=await lease.granted(),
            )
            measured = await self._services.runners.call(run.uid, step)
        crowded = lease.request.borrowed or run.site.problem.isolation == "machine"
        if crowded and "disturbed" not in measured.flags:
            measured = measured.model_copy(update={"flags": [*measured.flags, "disturbed"]})
        return ReplicateEnded(
            **dict(measured),
            search=candidate.search,
            candidate=candidate.id,
            split="try",
            trial=step.trial,
            seed=0,
            queued_s=lease.queued_s,
        )

    @asynccontextmanager
    async def _agent_clock_held(self) -> AsyncIterator[None]:
        """An agent that waits for its score has neither stalled nor used its time."""
        call, uid = self._services.runners.call, self._run.uid
        left_s, self.timer.deadline = self.timer.deadline - anyio.current_time(), math.inf
        try:
            await call(uid, HoldClock(try_token=self.token, held=True))
            yield
        finally:
            self.timer.deadline = anyio.current_time() + left_s
            with anyio.CancelScope(shield=True), suppress(HillclimbError):
                await call(uid, HoldClock(try_token=self.token, held=False))


@asynccontextmanager
async def open_desk(services: Services, run: Run, candidate: Candidate) -> AsyncIterator[Desk]:
    """A try may be on the floor, so it must be over before the call gives back its slot."""
    desk = Desk(services, run, candidate)
    services.tries[run.uid, desk.token] = desk.score
    try:
        yield desk
    finally:
        del services.tries[run.uid, desk.token]
        with anyio.CancelScope(shield=True):
            await desk.close()
