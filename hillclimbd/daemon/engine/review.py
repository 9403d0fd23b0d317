"""Asks a run's model whether a would-be leader games the benchmark."""

from hillclimbd.daemon.engine.attempt import AttemptJob
from hillclimbd.daemon.search import prompts
from hillclimbd.daemon.services import with_retries
from hillclimbd.model.routes import Route
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.system.tasks import Gate


class ReviewJob(AttemptJob):
    """Queues, pays and retries as an attempt does, but also once a budget is spent."""

    _is_review = True

    async def review(self) -> None:
        """Return when the candidate has a review, the run halts, or none can be had."""
        assert self.candidate
        while (
            not (self.candidate.review or self._too_costly or self._given_up) and self._may_call()
        ):
            await with_retries(self._call)

    @property
    def _gate(self) -> Gate:
        return self._run.verdict_gate

    def _may_call(self) -> bool:
        return not self._gate.closed

    def _routes_for(self, candidate: Candidate) -> list[Route]:
        assert self._run.context.reviewer
        return [self._run.context.reviewer]

    def _prompt_for(self, candidate: Candidate) -> prompts.PromptDraft:
        return prompts.review_prompt(self._run.state, candidate)
