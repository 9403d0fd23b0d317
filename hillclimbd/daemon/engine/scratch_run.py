"""A temporary run without a journal, in which `verify` and `compare` score given solutions."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import anyio

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimbd.daemon.cluster.check import check_cluster
from hillclimbd.daemon.cluster.connection import join_cluster
from hillclimbd.daemon.engine.build_folders import key_of
from hillclimbd.daemon.engine.evaluator import LocalEvaluator, evaluator_for
from hillclimbd.daemon.engine.measurer import Measurer, Subject
from hillclimbd.daemon.engine.runtime_build import build_for_client
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.outcomes import Measurement, Written
from hillclimbd.model.params import defaults
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.steps import Close, CopyStartingPoint, Create, Load, Plan
from hillclimbd.model.visible_gpus import visible_gpus
from hillclimbd.rpc.link import Emit

_SHOWN_LINES = 12


class ScratchRun(NamedTuple):
    measurer: Measurer
    subjects: list[Subject]
    # For each subject, why its `params.json` is not used.
    files: list[Written]
    warnings: list[str]


@asynccontextmanager
async def open_scratch_run(
    sender: StepSender, load: Load, plan: Plan, emit: Emit, starts: Sequence[int | None] = ()
) -> AsyncIterator[ScratchRun]:
    """`starts` are the numbers of seeds, or None for the baseline. By default, all the seeds."""
    services, user, alone = sender.services, sender.user, plan.problem.isolation == "machine"
    needs = plan.settings.concurrency.needs(alone, visible_gpus(load.environment))
    warnings = list(plan.warnings)
    if plan.settings.cluster.address:
        _, remarks = await check_cluster(
            services, user, plan.project, plan.settings, needs, load.environment
        )
        warnings += remarks
    else:
        services.scheduler.require_possible(user.name, needs)

    run_id = f"{sender.run_id}-{secrets.token_hex(6)}"
    create = Create(run_id=run_id, plan=plan, environment=load.environment, scratch=True)
    # The runner alone holds the environment and the folder.
    with services.runners.in_use(user.uid):
        try:
            created = await sender.send(create)
            context, subjects, files = create.context(created), list[Subject](), []
            warnings += created.warnings
            if not created.runtime_ready:
                await build_for_client(sender, context, emit)
            for seed in starts or range(len(plan.seeds)) or [None]:
                name = f"c{len(subjects) if seed is None else seed + 1:03d}"
                copy = CopyStartingPoint(
                    context=context, search=sender.search, candidate=name, seed=seed
                )
                copied = await sender.send(copy)
                values = defaults(copied.params) if copied.params else None
                subjects.append(Subject(name, Trial(0, values)))
                files.append(copied)

            async with join_cluster(sender, context, warnings.append) as cluster:
                if cluster:
                    await cluster.reached()
                local = LocalEvaluator(sender)
                measurer = Measurer(evaluator_for(local, cluster), context, sender.search)
                keys = (key_of(sender.search, each.candidate, 0) for each in subjects)
                with local.build_folders.keeping(*keys):
                    yield ScratchRun(measurer, subjects, files, warnings)
        finally:
            with anyio.CancelScope(shield=True), suppress(HillclimbError):
                await sender.send(Close(run_id=run_id))


def failure_of(run: Measurement, what: str, advice: str = "") -> FailedPrecondition:
    output = "\n".join(f"{run.output}\n{run.report}".strip().splitlines()[-_SHOWN_LINES:])
    ending = f" The end of the output:\n{output}" if output else ""
    advice += "".join(f" {denial}" for denial in run.denials)
    return FailedPrecondition(f"{what.rstrip('.')}.{advice}{ending}")
