"""A supervisor's reports as a measurement, with its flags."""

import socket

from hillclimbd.model.outcomes import Cause, Flag, Measurement
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.sandbox.messages import Ending, Report
from hillclimbd.system.machine_identity import cpu_model

_OVERSUBSCRIBED_RATIO = 1.5
# The samples of a shorter run say too little.
_SHORTEST_JUDGED_S = 1.0
_DISTURBED_SHARE = 0.1
# The kernel reports a CPU's time in hundredths of a second, and charges it by sampling.
_DOUBT_FOR_EACH_CPU_S = 0.03
CAUSES: dict[Ending, Cause] = {
    "timeout": "timeout",
    "memory": "out_of_memory",
    "disk": "out_of_disk",
    "stray_writer": "rejected",
}


def measurement_of(reports: list[Report], on: Pinned) -> Measurement:
    """Return a measurement without a score. Its usage is that of the first program."""
    first = reports[0]
    measured = Measurement(
        score=None,
        output="".join(each["tail"] for each in reports),
        cpus=len(on.cores),
        cores=on.cores,
        gpus=on.gpus or [],
        host=socket.gethostname(),
        cpu_model=cpu_model(),
        started_at=first["started_at"],
        ended_at=reports[-1]["ended_at"],
        wall_s=first["wall_s"],
        cpu_s=first["cpu_s"],
        cpu_demand=first["cpu_demand"],
        outside_cpu_s=first["outside_cpu_s"],
        peak_memory_bytes=first["peak_memory_bytes"],
    )
    judged = measured.wall_s >= _SHORTEST_JUDGED_S
    oversubscribed = judged and measured.load > _OVERSUBSCRIBED_RATIO * measured.cpus
    flags: list[Flag] = ["oversubscribed"] if oversubscribed else []
    # A scorer may do the timing itself, so its run counts too.
    if any(_is_disturbed(report, on) for report in reports):
        flags.append("disturbed")
    return measured.model_copy(update={"flags": flags})


def _is_disturbed(report: Report, on: Pinned) -> bool:
    if report["shortage"] and not report["shortage"]["blamed"]:  # Others had taken the memory.
        return True
    doubt_s = _DOUBT_FOR_EACH_CPU_S * len(on.cores + on.siblings)
    tolerated_s = _DISTURBED_SHARE * report["wall_s"] * len(on.cores)
    return report["outside_cpu_s"] > max(tolerated_s, doubt_s)
