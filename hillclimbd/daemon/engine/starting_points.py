"""Scoring the baseline and the seeds first, so that a broken problem costs no agent call."""

from hillclimbd.daemon.engine.candidate_source import CandidateSource
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.engine.scoring import Scorer
from hillclimbd.daemon.search.stop_conditions import broken_problem
from hillclimbd.model.events import CandidateJudged, CandidateOpened
from hillclimbd.model.search.candidate import Candidate


async def score_starting_points(
    run: Run, search: str, source: CandidateSource, scorer: Scorer
) -> None:
    candidates, problem = run.state.searches[search].tree.candidates, run.context.problem
    for number, seed in enumerate([None, *range(run.spec.seed_count)]):
        if (name := f"c{number:03d}") not in candidates:
            opened = CandidateOpened(
                search=search, candidate=name, operator="baseline" if seed is None else "seed"
            )
            if seed is None and not problem.has_baseline_code:
                run.record(opened, _without_code(Candidate(opened), problem.baseline_score))
            else:
                copied = await source.copy_starting_point(name, seed)
                run.record(opened.model_copy(update=dict(copied)))
        if not (candidate := candidates[name]).settled:
            await scorer.score(candidate, candidate.trials[0])
        if reason := broken_problem(run.state):
            run.halt("failed", reason, graceful=False)


def _without_code(baseline: Candidate, stated_score: float | None) -> CandidateJudged:
    if stated_score is None:
        return baseline.judgement("abandoned", reason="the problem has no baseline")
    return baseline.judgement("passing", stated_score).model_copy(update={"leads": True})
