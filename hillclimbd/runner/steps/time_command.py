"""Timing one shell command for `compare`."""

import os
import tempfile

from hillclimbd.model.comparison import TimeCommand
from hillclimbd.model.outcomes import Measurement
from hillclimbd.runner.environment.variables import for_pair
from hillclimbd.runner.sandbox.lease_variables import lease_variables
from hillclimbd.runner.sandbox.messages import Launch
from hillclimbd.runner.sandbox.spawner import Spawner, describe_failure
from hillclimbd.runner.steps.measurement import measurement_of


async def time_command(spawner: Spawner, step: TimeCommand) -> Measurement:
    on = step.on
    environment = step.environment | lease_variables(step.environment, len(on.cores), on.gpus)
    with tempfile.TemporaryDirectory() as scratch:
        launch = Launch(
            argv=["/bin/sh", "-c", step.command],
            folder=step.folder,
            environment=environment | for_pair(environment, step.seed),
            cpus=on.mask,
            watched=on.watched,
            cgroup=on.cgroup,
            time_limit_s=step.longest_s,
            log=os.path.join(scratch, "log"),
            measured=step.sampled,
            own_temp=False,
        )
        report = await spawner.run(launch)
    failure = describe_failure(report, launch)
    findings = {"score": None if failure else report["wall_s"], "error": failure}
    return measurement_of([report], on).model_copy(update=findings)
