"""The search loop. A `CandidateSource` writes candidates, and an `Evaluator` measures them."""

from collections.abc import Callable

from hillclimbd.daemon.engine.candidate_source import CandidateSource
from hillclimbd.daemon.engine.evaluator import Evaluator
from hillclimbd.daemon.engine.jobs import open_job_pool
from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.engine.scoring import Scorer
from hillclimbd.daemon.engine.starting_points import score_starting_points
from hillclimbd.daemon.engine.tuning import Tuner
from hillclimbd.model.search.candidate import Candidate


async def run_search(
    run: Run, name: str, source: CandidateSource, evaluator: Evaluator, max_jobs: Callable[[], int]
) -> None:
    """Take one search from its baseline, or from where its journal ends, to its verdict."""
    search = run.state.searches[name]
    run.capacity = evaluator.capacity
    scorer, tuner = Scorer(run, name, source, evaluator), Tuner(run, name, source)

    async def attempt(unfinished: Candidate | None = None) -> None:
        if candidate := await source.write(unfinished):
            await scorer.score(candidate, candidate.trials[0])

    async def tune(candidate: Candidate) -> None:
        if trial := await tuner.open_trial(candidate):
            await scorer.score(candidate, trial)

    async def climb() -> None:
        await score_starting_points(run, name, source, scorer)
        async with open_job_pool(run, name, max_jobs, scorer.score_urgent) as jobs:
            for unfinished in search.tree.unsettled.values():
                if unfinished.by_agent:
                    jobs.add(attempt, unfinished)
            for trial, candidate in search.tree.tuning.items():
                jobs.add(scorer.score, candidate, trial)
            while await jobs.wait_for_room():
                if to_tune := tuner.reserve():
                    jobs.add(tune, to_tune)
                else:
                    jobs.add(attempt)

    while not (run.state.halt or run.has_ended):
        if run.state.is_idle(search):  # While others go on, steering or a budget may reopen it.
            await run.wakeups[name].wait()
            continue
        if not run.state.returns_to:
            with run.running_jobs_gate.until_closed():
                await climb()
        with run.verdict_gate.until_closed():
            await scorer.score_urgent()
            if not run.state.halt and run.reason_to_end(name):
                await scorer.settle_cut_off_trials()
                await scorer.trim()
                if conclusion := await scorer.reach_verdict():
                    run.end_search(name, conclusion)
    run.wake_searches()
