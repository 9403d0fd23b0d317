"""Checks a repository's baseline before anything is spent."""

from collections.abc import Callable

from hillclimbd.daemon.services import StepSender, with_retries
from hillclimbd.model.repository import BaselineCheck
from hillclimbd.model.repository_steps import CheckRepository
from hillclimbd.model.run import RunContext

CHECKING = "checking the baseline"


async def check_repository(
    sender: StepSender,
    context: RunContext,
    on_progress: Callable[[str], None],
) -> BaselineCheck:
    async def check() -> BaselineCheck:
        needs = context.needs(timed=False)
        with sender.services.scheduler.lease(sender.owner, needs, CHECKING, False) as lease:
            step = CheckRepository(context=context, on=await lease.granted())
            return await sender.send(step, lambda line: on_progress(f"{CHECKING}: {line!s:.300}"))

    return await with_retries(check)
