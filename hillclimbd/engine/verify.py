"""Scoring one solution on leased cores, outside any run."""

import secrets
from contextlib import nullcontext, suppress

import anyio

from hillclimb_client.errors import FailedPrecondition, HillclimbError, InvalidArgument
from hillclimbd.engine.clocks import RunClock, WaitClock
from hillclimbd.engine.cluster import Cluster
from hillclimbd.engine.cluster_check import check_cluster
from hillclimbd.engine.runtime import build_for_client
from hillclimbd.engine.services import Services, run_chore
from hillclimbd.engine.trial import Measurer
from hillclimbd.model.hooks import CheckInterface
from hillclimbd.model.params import defaults
from hillclimbd.model.run import User
from hillclimbd.model.status import Verification
from hillclimbd.model.steps import Close, Create, Load, Plant
from hillclimbd.rpc import Emit
from hillclimbd.scheduler.fair_queue import Owner
from hillclimbd.search.statistics import median, median_deviation, standard_deviation
from hillclimbd.search.trial import Trial

_SANDBOX_HINT = (
    " The sandbox lets it write only in its own folder and in $TMPDIR, unless you add"
    " --set sandbox.write=PATH."
)


async def verify(
    services: Services, user: User, load: Load, repeat: int | None, holdout: bool, emit: Emit
) -> Verification:
    """Score the one seed of `load`, or else the problem's baseline."""
    plan = await services.runners.call(user.uid, load)
    if not plan.seeds and not plan.problem.has_baseline_code:
        raise InvalidArgument(f"{plan.source} has no baseline file. Name one with --solution.")
    if holdout and not plan.problem.holdout:
        raise InvalidArgument(f"{plan.source} has no holdout. Leave out --holdout.")
    needs = plan.settings.concurrency.needs(alone=plan.problem.isolation == "machine")
    warnings, remote = list(plan.warnings), plan.settings.cluster.address
    if remote:
        _, remarks = await check_cluster(
            services, user, plan.project, plan.settings, needs, load.environment
        )
        warnings += remarks
    elif refusal := services.scheduler.refusal(user.name, needs):
        raise InvalidArgument(str(refusal))

    run_id = f"verify-{secrets.token_hex(6)}"
    create = Create(run_id=run_id, plan=plan, environment=load.environment, scratch=True)
    # One share for all of a user's `verify` calls, so that many of them cannot crowd out a run.
    owner = Owner(user.name, "verify", "verify")
    # The runner alone holds the environment and the folder.
    with services.runners.in_use(user.uid):
        try:
            created = await services.runners.call(user.uid, create)
            site = create.site(created)
            if not created.runtime_ready:
                await build_for_client(services, user.uid, owner, site, emit)
            name, seed = ("c001", 0) if plan.seeds else ("c000", None)
            plant = Plant(site=site, search=owner.search, candidate=name, seed=seed)
            planted = await services.runners.call(user.uid, plant)

            trial = Trial(0, defaults(planted.params) if planted.params else None)
            waits = WaitClock(0, RunClock(0))
            joining = Cluster(services, user.uid, owner, site, warnings.append).joined
            async with joining() if remote else nullcontext() as cluster:
                if cluster:
                    await cluster.reached()
                measurer = Measurer(
                    services, user.uid, owner, site, waits, name, 0, trial.values, cluster
                )
                await _measure(measurer, trial, repeat or site.problem.n_replicates, holdout)
            if site.problem.interface and not trial.failure:
                await _check_interface(measurer)
        finally:
            with anyio.CancelScope(shield=True), suppress(HillclimbError):
                await services.runners.call(user.uid, Close(run_id=run_id))

    for measured in trial.failure, trial.tests, trial.holdout:
        if measured and measured.error:
            output = "\n".join(f"{measured.output}\n{measured.report}".strip().splitlines()[-12:])
            where = " on the holdout" if measured is trial.holdout else ""
            raise FailedPrecondition(
                f"The solution has no score{where}: {measured.error.rstrip('.')}."
                + (f" It ran without {planted.params_error}." if planted.params_error else "")
                + (_SANDBOX_HINT if "Permission denied" in output else "")
                + (f" The end of the output:\n{output}" if output else "")
            )
    return Verification(
        metric=site.problem.metric,
        score=median(trial.scores),
        scores=trial.scores,
        noise=median_deviation(trial.scores),
        standard_deviation=standard_deviation(trial.scores),
        holdout=trial.holdout_score,
        tests_passed=True if trial.tests else None,
        replicates=[each for _, each in sorted(trial.replicates.items())],
        warnings=warnings + created.warnings,
    )


async def _measure(measurer: Measurer, trial: Trial, count: int, holdout: bool) -> None:
    await measurer.replicates("validation", range(count), count > 1, trial.apply)
    if measurer.site.problem.unit_tests and not trial.failure:
        trial.apply(await measurer.tests())
    if holdout and not trial.failure:
        await measurer.holdout(trial.apply)


async def _check_interface(measurer: Measurer) -> None:
    site, owner = measurer.site, measurer.owner
    violations = await run_chore(
        measurer.services,
        measurer.uid,
        owner,
        "checking the interface",
        lambda on: CheckInterface(
            site=site, search=owner.search, candidate=measurer.candidate, on=on
        ),
    )
    if violations.text:
        raise FailedPrecondition(
            f"The solution's output does not fit {site.problem.interface}:\n{violations.text}"
        )
