"""Having a run's runtime venv built, on the agents' floor."""

from collections.abc import Callable

from hillclimbd.engine.services import Services, with_retries
from hillclimbd.model.run import Site
from hillclimbd.model.steps import BuildRuntime
from hillclimbd.scheduler.fair_queue import Owner

BUILDING = "building the runtime"


async def build_runtime(
    services: Services, uid: int, owner: Owner, site: Site, on_progress: Callable[[str], None]
) -> None:
    async def build() -> None:
        with services.scheduler.chore(owner, BUILDING) as chore:
            step = BuildRuntime(site=site, on=await chore.granted())
            await services.runners.call(
                uid, step, lambda line: on_progress(f"{BUILDING}: {line!s:.300}")
            )

    await with_retries(build)
