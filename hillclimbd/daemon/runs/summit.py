"""Choosing the best result of several runs on one problem."""

from hillclimbd.daemon.runs.registry import Registry
from hillclimbd.daemon.runs.run_entry import RunEntry
from hillclimbd.daemon.search.selection import ResultRank, best_result
from hillclimbd.model.status import RunStatus


def choose_run(
    registry: Registry, entries: list[RunEntry], like: RunEntry
) -> tuple[str | None, list[str]]:
    """Return the best run that scores as `like` does, and those whose verifier or data differ."""
    context, wanted = registry.run_state(like)[1].context, _scoring(registry.status(like))
    ranks, unlike = {}, []
    for entry, status in zip(entries, registry.statuses(entries), strict=True):
        if _scoring(status) != wanted:
            unlike.append(status.run_id)
        elif (best := status.best) and (best.candidate != "c000" or _has_code(registry, entry)):
            figures = best.model_dump(include=set(ResultRank._fields))
            ranks[status.run_id] = ResultRank(**figures, verdict=status.verdict)
    return best_result(ranks, context), unlike


def _scoring(status: RunStatus) -> tuple[object, ...]:
    return status.scoring_digest, status.metric, status.higher_is_better


def _has_code(registry: Registry, entry: RunEntry) -> bool:
    """Under a stated baseline, the `best/` of a run in format 1 may hold a trial that lost."""
    with registry.reading(entry) as journal:
        return journal.header()[0].context.problem.has_baseline_code
