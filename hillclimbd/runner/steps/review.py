"""An agent call that asks a model whether a change to a repository games its benchmark."""

import re

from anyio.to_thread import run_sync

from hillclimbd.model.steps import Attempt
from hillclimbd.runner.agents import AGENTS
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.steps.agent_call import AgentCallStep
from hillclimbd.runner.steps.repository_prompt import review_prompt
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.run_folder import REVIEW

_VERDICT = re.compile(
    r"[*`#]{0,3}\bverdict\W{1,9}(honest|gaming)[*`. ]*$", re.IGNORECASE | re.MULTILINE
)
_MAX_REASON_CHARACTERS = 400


class ReviewStep(AgentCallStep):
    def __init__(self, step: Attempt, resources: StepResources) -> None:
        super().__init__(step, resources, REVIEW)

    async def _prepare(self) -> None:
        self.prompt = await run_sync(review_prompt, self.step)
        await run_sync(self._begin_records, False)

    async def _call_agent(self) -> None:
        await AGENTS[self.step.route.agent].answer(self)

    def _read_result(self, failed: CallFailed | None) -> dict[str, object]:
        # The last counts: the model may quote one from the change.
        verdict = next(reversed(list(_VERDICT.finditer(self.last_message))), None)
        reason = self.last_message[: verdict.start()] if verdict else self.last_message
        notes = " ".join(reason.split())[-_MAX_REASON_CHARACTERS:]
        return {"finding": verdict and verdict[1].lower(), "notes": notes}
