"""The search loop itself, with a scripted agent and evaluator on a simulated clock."""

import asyncio

from benchmarks.simulated import Simulation
from hillclimb_client import Unavailable
from hillclimbd.model.settings import RunSettings

CALL_S, RUN_S = 10, 1


class Scripted(Simulation):
    """Candidate N scores the Nth of the scores, where None is a crash. The baseline scores 0."""

    def __init__(self, *scores, jobs=1, cores=1, problem=(), **budget):
        budget = {"max_evaluations": len(scores)} | budget
        settings = RunSettings(budget=budget, concurrency={"parallel_agents": jobs})
        super().__init__(settings, cores, **dict(problem))
        self.scores = [0, *scores]
        self.calls = []

    async def call_agent(self, candidate):
        self.calls.append((candidate.id, self.now_s()))
        await asyncio.sleep(CALL_S)
        return {"digest": str(self.scores[int(candidate.id[1:])])}

    async def run_verifier(self, task):
        await asyncio.sleep(RUN_S)
        return self.scores[int(task.candidate[1:])], RUN_S

    def events(self, kind):
        return [each for each in self.journal.events if each.event == kind]


def test_the_baseline_is_scored_first_and_the_best_candidate_wins():
    search = Scripted(2, None, 5, 3)
    state = search.finish()
    judged = [(each.candidate, each.score) for each in search.events("candidate")]
    assert judged == [("c000", 0), ("c001", 2), ("c002", None), ("c003", 5), ("c004", 3)]
    assert search.calls[0] == ("c001", RUN_S)
    assert (state.selected.candidate.id, state.searches["s1"].verdict) == ("c003", "gain")


def test_jobs_overlap_up_to_the_concurrency_and_never_overshoot_the_budget():
    search = Scripted(1, 2, 3, 4, jobs=3, cores=3)
    search.finish()
    starts = [at for _, at in search.calls]
    assert starts[:3] == [RUN_S] * 3
    assert len(starts) == 4
    assert starts[3] > RUN_S + CALL_S


def test_a_copy_is_never_measured_and_costs_no_evaluation():
    search = Scripted(1, 1, 2, max_evaluations=2)
    search.finish()
    assert {each.candidate for each in search.events("replicate")} == {"c000", "c001", "c003"}


def test_the_time_budget_cuts_off_a_call_and_the_search_still_gets_its_verdict():
    search = Scripted(1, 2, total_s=CALL_S * 2, grace_s=0)
    state = search.finish()
    last = search.events("candidate")[-1]
    assert (last.candidate, last.status, last.cut_short) == ("c002", "abandoned", True)
    assert (state.selected.candidate.id, state.searches["s1"].verdict) == ("c001", "gain")


def test_a_fault_pauses_the_run_and_a_resume_pays_for_no_call_twice():
    class Faulty(Scripted):
        async def run_verifier(self, task):
            if task.candidate == "c002":
                raise Unavailable("The runner is gone.")
            return await super().run_verifier(task)

    first = Faulty(1, 2, 3)
    assert first.finish().halt.state == "paused"

    second = Scripted(1, 2, 3)
    second.run.record(*(each for each in first.journal.events if each.event != "halt"))
    assert second.finish().selected.candidate.id == "c003"
    assert [name for name, _ in first.calls + second.calls] == ["c001", "c002", "c003"]
