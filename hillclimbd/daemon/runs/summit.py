"""Choosing the best result of several runs on one problem."""

from hillclimbd.engine.listing import Listing
from hillclimbd.engine.registry import Registry
from hillclimbd.model.status import RunStatus
from hillclimbd.search.selection import Merit, best_result


def choose_run(
    registry: Registry, listings: list[Listing], like: Listing
) -> tuple[str | None, list[str]]:
    """Return the best run that scores as `like` does, and those whose verifier or data differ."""
    site, wanted = registry.outline(like)[1].site, _scoring(registry.status(like))
    merits, unlike = {}, []
    for listing, status in zip(listings, registry.statuses(listings), strict=True):
        if _scoring(status) != wanted:
            unlike.append(status.run_id)
        elif (best := status.best) and (best.candidate != "c000" or _has_code(registry, listing)):
            merits[status.run_id] = Merit(
                score=best.score,
                stages_skipped=best.stages_skipped,
                holdout=best.holdout,
                verdict=status.verdict,
                noisy=best.noisy,
                relative_gain=best.relative_gain,
            )
    return best_result(merits, site), unlike


def _scoring(status: RunStatus) -> tuple[object, ...]:
    return status.scoring_digest, status.metric, status.higher_is_better


def _has_code(registry: Registry, listing: Listing) -> bool:
    """Under a stated baseline, the `best/` of a run in format 1 may hold a trial that lost."""
    with registry.reading(listing) as journal:
        return journal.header()[0].site.problem.has_baseline_code
