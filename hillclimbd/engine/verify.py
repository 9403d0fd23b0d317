"""Scoring one solution on leased cores, outside any run."""

import math
import secrets
from contextlib import suppress

import anyio

from hillclimb_client.errors import FailedPrecondition, HillclimbError, InvalidArgument
from hillclimbd.engine.clocks import RunClock, WaitClock
from hillclimbd.engine.runtime import BUILDING, build_runtime
from hillclimbd.engine.services import Services
from hillclimbd.engine.trial import Trial
from hillclimbd.model.events import ReplicateEnded
from hillclimbd.model.run import Site, User
from hillclimbd.model.status import Verification
from hillclimbd.model.steps import Close, Create, Load, Plant
from hillclimbd.rpc import Emit
from hillclimbd.scheduler.fair_queue import Owner
from hillclimbd.search.candidate import median


async def verify(
    services: Services, user: User, load: Load, repeat: int | None, emit: Emit
) -> Verification:
    """Score the one seed of `load`, or else the problem's baseline."""
    plan = await services.runners.call(user.uid, load)
    if not plan.seeds and not plan.problem.baseline_file:
        raise InvalidArgument(f"{plan.source} has no baseline file. Name one with --solution.")
    if refusal := services.scheduler.refusal(user.name, plan.settings.concurrency.solution_cpus):
        raise InvalidArgument(str(refusal))

    # One share for all of a user's `verify` calls, so that many of them cannot crowd out a run.
    owner = Owner(user.name, "verify", "verify")
    run_id = f"verify-{secrets.token_hex(6)}"
    try:
        create = Create(run_id=run_id, plan=plan, environment=load.environment, scratch=True)
        created = await services.runners.call(user.uid, create)
        site = created.site
        assert site
        if not created.runtime_ready:
            await _build(services, user, owner, site, emit)
        seed = 0 if plan.seeds else None
        plant = Plant(site=site, search=owner.search, candidate="c000", seed=seed)
        await services.runners.call(user.uid, plant)
        count = repeat or site.problem.n_replicates
        replicates: list[ReplicateEnded] = []
        trial = Trial(services, user.uid, owner, site, "c000", count, WaitClock(0, RunClock(0)))
        await trial.run(range(count), replicates.append)
    finally:
        with anyio.CancelScope(shield=True), suppress(HillclimbError):
            await services.runners.call(user.uid, Close(run_id=run_id))

    if failed := next((each for each in replicates if each.score is None), None):
        output = "\n".join(failed.output.strip().splitlines()[-12:])
        raise FailedPrecondition(
            f"The solution has no score: {failed.error}."
            + (f" The end of the output:\n{output}" if output else "")
        )
    replicates.sort(key=lambda each: each.seed)
    scores = [each.score for each in replicates if each.score is not None]
    return Verification(
        metric=site.problem.metric,
        score=median(scores),
        scores=scores,
        replicates=replicates,
        warnings=plan.warnings + created.warnings,
    )


async def _build(services: Services, user: User, owner: Owner, site: Site, emit: Emit) -> None:
    await emit(BUILDING)
    send, lines = anyio.create_memory_object_stream[str](math.inf)

    async def relay() -> None:
        with lines:
            async for line in lines:
                await emit(line)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(relay)
        with send:
            await build_runtime(services, user.uid, owner, site, send.send_nowait)
