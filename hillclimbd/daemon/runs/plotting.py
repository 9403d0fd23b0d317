"""Runs a problem's `plot.py` on a run's best solution."""

from hillclimbd.daemon.engine.runtime_build import build_for_client
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.daemon.services import Services, run_chore
from hillclimbd.model.hooks import DrawPlot, FindRuntime, Picture
from hillclimbd.model.run import RunContext, User
from hillclimbd.rpc.link import Emit


async def plot(
    services: Services,
    user: User,
    context: RunContext,
    search: str,
    environment: dict[str, str],
    emit: Emit,
) -> Picture:
    """It gets a runtime of its own, so that no solution comes to depend on Matplotlib."""
    packages = [*context.problem.packages, "matplotlib"]
    problem = context.problem.model_copy(update={"packages": packages})
    context = context.model_copy(update={"problem": problem})
    owner = Owner(user.name, "plot", "plot")
    runtime = await services.runners.call(
        user.uid, FindRuntime(context=context, environment=environment)
    )
    context = context.model_copy(update={"python": runtime.python})
    if not runtime.ready:
        await build_for_client(services, user.uid, owner, context, emit, environment)
    return await run_chore(
        services,
        user.uid,
        owner,
        "drawing",
        lambda on: DrawPlot(context=context, search=search, environment=environment, on=on),
    )
