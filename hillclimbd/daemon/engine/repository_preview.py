"""`optimize --dry-run`: how noisy a repository's benchmark is, and what a run could confirm."""

import math

from hillclimb_client.protocol.statistics import mean, standard_deviation
from hillclimbd.daemon.engine.compare import Sampling, SideFailed, compare_subjects
from hillclimbd.daemon.engine.repository_check import check_repository
from hillclimbd.daemon.engine.runtime_build import relaying
from hillclimbd.daemon.engine.scratch_run import failure_of, open_scratch_run
from hillclimbd.daemon.search.pairs import pairs_needed
from hillclimbd.daemon.search.remeasuring import MAX_PAIRS
from hillclimbd.daemon.search.verdict import time_for_verdict
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.repository import CLOCK, BaselinePreview
from hillclimbd.model.steps import Load, Plan
from hillclimbd.rpc.link import Emit

_SAMPLING_S, _FEWEST_PAIRS, _MOST_PAIRS = 10.0, 4, 30
# A gain of this many standard errors is confirmed about four times in five.
_STANDARD_ERRORS = 3.3
_FEWEST_TO_CONFIRM = 4


async def preview(sender: StepSender, load: Load, plan: Plan, emit: Emit) -> BaselinePreview:
    """The baseline meets a copy of itself in pairs, as a candidate would."""
    async with open_scratch_run(sender, load, plan, emit, starts=[None, None]) as scratch:
        context = scratch.measurer.context
        async with relaying(emit) as tell:
            check = await check_repository(sender, context, tell)
        run_s = check.seconds["bench"]
        count = min(max(round(_SAMPLING_S / (2 * run_s)), _FEWEST_PAIRS), _MOST_PAIRS)
        together = check.scored_by == CLOCK and context.can_share_a_core
        try:
            sampling = Sampling(count, _SAMPLING_S, emit)
            compared = await compare_subjects(
                scratch.measurer, scratch.subjects, sampling, together
            )
        except SideFailed as failed:
            what = f"The baseline does not always score: {failed.run.error}"
            raise failure_of(failed.run, what) from None

    a, b = compared["a"]["scores"], compared["b"]["scores"]
    scale = abs(mean(a)) or 1.0
    pair_noise = standard_deviation([y - x for x, y in zip(a, b, strict=True)]) / scale
    pairs = min(int(time_for_verdict(context, 0, 1) / (2 * run_s)), MAX_PAIRS)
    confirmable = compared["method"] == "exact" or pairs >= _FEWEST_TO_CONFIRM
    smallest = _STANDARD_ERRORS * pair_noise / math.sqrt(pairs or 1)
    smallest = max(smallest, context.settings.optimize.min_gain) if pair_noise else 0.0
    first_s = run_s + sum(check.seconds.get(each, 0) for each in ("rebuild", "test"))
    return BaselinePreview(
        **dict(check),
        method=compared["method"],
        run_noise=standard_deviation(a + b) / scale,
        pair_noise=pair_noise,
        verdict_pairs=pairs,
        smallest_gain=smallest if confirmable else None,
        candidate_s=first_s,
        challenge_s=run_s * (1 if compared["method"] == "exact" else 2 * pairs_needed()),
    )
