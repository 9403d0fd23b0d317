"""A temporary run without a journal, in which `verify` and `compare` score given solutions."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import NamedTuple

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError, InvalidArgument
from hillclimbd.daemon.cluster.check import check_cluster
from hillclimbd.daemon.cluster.connection import ClusterConnection
from hillclimbd.daemon.engine.evaluator import LocalEvaluator, evaluator_for
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.engine.runtime_build import build_for_client
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.services import Services
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.params import defaults
from hillclimbd.model.run import User
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.steps import Close, CopyStartingPoint, Create, Load, Plan
from hillclimbd.model.visible_gpus import visible_gpus
from hillclimbd.rpc.link import Emit

_SHOWN_LINES = 12


class ScratchRun(NamedTuple):
    owner: Owner
    measurer: Measurer
    # The plan's seeds, or else its baseline.
    subjects: list[Subject]
    # For each of those, why its `params.json` is not used.
    params_errors: list[str | None]
    warnings: list[str]


@asynccontextmanager
async def open_scratch_run(
    services: Services, user: User, load: Load, plan: Plan, command: str, emit: Emit
) -> AsyncIterator[ScratchRun]:
    alone = plan.problem.isolation == "machine"
    needs = plan.settings.concurrency.needs(alone, visible_gpus(load.environment))
    warnings, remote = list(plan.warnings), plan.settings.cluster.address
    if remote:
        _, remarks = await check_cluster(
            services, user, plan.project, plan.settings, needs, load.environment
        )
        warnings += remarks
    elif refusal := services.scheduler.refusal(user.name, needs):
        raise InvalidArgument(str(refusal))

    run_id = f"{command}-{secrets.token_hex(6)}"
    create = Create(run_id=run_id, plan=plan, environment=load.environment, scratch=True)
    # One share for all of a user's calls of a command, so that many cannot crowd out a run.
    owner = Owner(user.name, command, command)
    # The runner alone holds the environment and the folder.
    with services.runners.in_use(user.uid):
        try:
            created = await services.runners.call(user.uid, create)
            context, subjects, params_errors = create.context(created), [], []
            warnings += created.warnings
            if not created.runtime_ready:
                await build_for_client(services, user.uid, owner, context, emit)
            for seed in range(len(plan.seeds)) or [None]:
                name = "c000" if seed is None else f"c{seed + 1:03d}"
                copy = CopyStartingPoint(
                    context=context, search=owner.search, candidate=name, seed=seed
                )
                copied = await services.runners.call(user.uid, copy)
                values = defaults(copied.params) if copied.params else None
                subjects.append(Subject(name, Trial(0, values)))
                params_errors.append(copied.params_error)

            joining = ClusterConnection(services, user.uid, owner, context, warnings.append).joined
            async with joining() if remote else nullcontext() as cluster:
                if cluster:
                    await cluster.reached()
                evaluator = evaluator_for(LocalEvaluator(services, user.uid, owner), cluster)
                measurer = Measurer(evaluator, context, owner.search)
                yield ScratchRun(owner, measurer, subjects, params_errors, warnings)
        finally:
            with anyio.CancelScope(shield=True), suppress(HillclimbError):
                await services.runners.call(user.uid, Close(run_id=run_id))


def failure_of(run: Measurement, what: str, advice: str = "") -> FailedPrecondition:
    output = "\n".join(f"{run.output}\n{run.report}".strip().splitlines()[-_SHOWN_LINES:])
    ending = f" The end of the output:\n{output}" if output else ""
    advice += "".join(f" {denial}" for denial in run.denials)
    return FailedPrecondition(f"{what.rstrip('.')}.{advice}{ending}")
