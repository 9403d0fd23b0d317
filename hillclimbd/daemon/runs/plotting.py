"""Having a problem's `plot.py` draw a run's best solution."""

from hillclimbd.engine.runtime import build_for_client
from hillclimbd.engine.services import Services, run_chore
from hillclimbd.model.hooks import Draw, FindRuntime, Picture
from hillclimbd.model.run import Site, User
from hillclimbd.rpc import Emit
from hillclimbd.scheduler.fair_queue import Owner


async def plot(
    services: Services, user: User, site: Site, search: str, environment: dict[str, str], emit: Emit
) -> Picture:
    """It gets a runtime of its own, so that no solution comes to depend on Matplotlib."""
    problem = site.problem.model_copy(update={"packages": [*site.problem.packages, "matplotlib"]})
    site, owner = site.model_copy(update={"problem": problem}), Owner(user.name, "plot", "plot")
    runtime = await services.runners.call(user.uid, FindRuntime(site=site, environment=environment))
    site = site.model_copy(update={"python": runtime.python})
    if not runtime.ready:
        await build_for_client(services, user.uid, owner, site, emit, environment)
    return await run_chore(
        services,
        user.uid,
        owner,
        "drawing",
        lambda on: Draw(site=site, search=search, environment=environment, on=on),
    )
