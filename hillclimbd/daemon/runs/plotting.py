"""Runs a problem's `plot.py` on a run's best solution."""

from hillclimbd.daemon.engine.runtime_build import build_for_client
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.hooks import DrawPlot, FindRuntime, Picture
from hillclimbd.model.run import RunContext
from hillclimbd.rpc.link import Emit


async def plot(
    sender: StepSender, context: RunContext, search: str, environment: dict[str, str], emit: Emit
) -> Picture:
    """It gets a runtime of its own, so that no solution comes to depend on Matplotlib."""
    packages = [*context.problem.packages, "matplotlib"]
    problem = context.problem.model_copy(update={"packages": packages})
    context = context.model_copy(update={"problem": problem})
    python, is_built = await sender.send(FindRuntime(context=context, environment=environment))
    context = context.model_copy(update={"python": python})
    if not is_built:
        await build_for_client(sender, context, emit, environment)
    return await sender.run_chore(
        "drawing",
        lambda on: DrawPlot(context=context, search=search, environment=environment, on=on),
    )
