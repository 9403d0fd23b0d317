"""Which strategy, memory setting and concurrency find the best program? A seeded simulation.

The decisions are those of the real search code, which is fed events as the engine feeds
it. The clock, the agent and the scores are made up. docs/simulation.md has the method.
"""

import argparse
import functools
import heapq
import itertools
import math
import multiprocessing
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from benchmarks.landscapes import (
    NOISY,
    RUGGED,
    SMOOTH,
    Agent,
    Landscape,
    Program,
    Terrain,
)
from benchmarks.simulated import Verifier, print_table, simulated_run
from hillclimbd.daemon.search import stop_conditions
from hillclimbd.daemon.search.candidate import Candidate
from hillclimbd.daemon.search.concurrency import AUTO_MOST
from hillclimbd.daemon.search.state import SearchState
from hillclimbd.model.events import (
    CandidateOpened,
    ConcurrencyChanged,
)
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.settings import RunSettings

AUTO_TARGET = 0.95

# Times are log-normal, with these medians.
CALL_S, EVALUATION_S, TIME_SIGMA = 120.0, 30.0, 0.5
# With the default setup, the two budgets buy about the same number of calls.
CALLS, MINUTES = 120, 90
TERRAINS = (SMOOTH, RUGGED, NOISY)
FIXED_PLACES = (1, 4, 10, 20)

Limit = Literal["calls", "time"]
LIMITS: dict[Limit, str] = {
    "calls": f"equal calls ({CALLS})",
    "time": f"equal time ({MINUTES} minutes)",
}
# A job yields the seconds that it waits before its next events.
Job = Iterator[float]


@dataclass(frozen=True)
class Setup:
    strategy: Literal["independent", "greedy", "evolve"] = "greedy"
    memory: bool = True
    searches: int = 1
    # For each search.
    places: int | Literal["auto"] = 4
    limit: Limit = "calls"

    def settings(self, seed: int) -> RunSettings:
        stated: dict[str, Any] = {
            "seed": seed,
            "strategy": self.strategy,
            "learning": self.memory,
            "concurrency": {"parallel_searches": self.searches, "parallel_agents": self.places},
            "budget": {"max_evaluations": CALLS // self.searches}
            if self.limit == "calls"
            else {"total_s": 60 * MINUTES, "grace_s": 0},
        }
        if self.strategy == "independent":
            only_drafts = {"drafts": 10**9, "ensemble": False}
            stated |= {"strategy": "greedy", "greedy": only_drafts, "debug_depth": 0}
        return RunSettings.model_validate(stated)


class Result(NamedTuple):
    true_value: float
    calls: int
    minutes: float


class Simulation:
    """One run, on a machine that has room for every job."""

    def __init__(self, setup: Setup, terrain: Terrain, seed: int) -> None:
        self._state = simulated_run(setup.settings(seed), n_replicates=terrain.replicates)
        self._verifier = Verifier(self._state, self._measure, EVALUATION_S, random.Random(seed))
        self._context = self._state.context
        # Every setup meets the same landscapes, so that setups can be compared seed by seed.
        self._landscape = Landscape(terrain, random.Random(f"landscape {seed}"))
        self._agent = Agent(random.Random(f"agent {seed}"))
        self._timing = random.Random(f"timing {seed}")
        self._noise = random.Random(f"noise {seed}")
        self._programs: dict[str, Program] = {}
        self._now_s = 0.0
        self._waiting: list[tuple[float, int, SearchState, Job]] = []
        self._tie_breakers = itertools.count()

    def run(self) -> Result:
        searches = self._state.searches.values()
        for search in searches:
            self._advance(search, self._baseline(search))
        while self._waiting and self._waiting[0][0] <= self._context.settings.budget.time_limit_s:
            self._now_s, _, search, job = heapq.heappop(self._waiting)
            self._advance(search, job)
        for search in searches:
            self._verifier.conclude(search, self._now_s)

        selected = self._state.selected
        assert selected, "the baseline always has a score"
        return Result(
            true_value=self._landscape.true_value(self._programs[selected.candidate.name]),
            calls=sum(search.tree.tally.attempts for search in searches),
            minutes=self._now_s / 60,
        )

    def _advance(self, search: SearchState, job: Job) -> None:
        if (wait_s := next(job, None)) is not None:
            entry = (self._now_s + wait_s, next(self._tie_breakers), search, job)
            heapq.heappush(self._waiting, entry)
        else:
            self._follow_advice(search)
            self._fill_places(search)

    def _follow_advice(self, search: SearchState) -> None:
        automatic = self._context.settings.concurrency.parallel_agents == "auto"
        if automatic and (advice := search.controller.advise(AUTO_MOST)):
            change = {
                "from": search.controller.job_limit,
                "to": advice.job_limit,
                "automatic": True,
            }
            about = {"search": search.name, "reason": advice.reason.text}
            self._state.apply(ConcurrencyChanged.model_validate(about | change))

    def _fill_places(self, search: SearchState) -> None:
        tree = search.tree
        while len(tree.unsettled) < search.controller.job_limit:
            # A copy is never evaluated. Counting it as promised makes the budget one of calls.
            promised = tree.tally.attempts - tree.tally.evaluations
            if stop_conditions.reason_to_end(self._state, tree, self._now_s, promised):
                return
            self._advance(search, self._attempt(search))

    def _baseline(self, search: SearchState) -> Job:
        program = self._landscape.baseline
        opened = CandidateOpened(
            search=search.name, candidate="c000", operator="baseline", digest=repr(program)
        )
        self._state.apply(opened)
        candidate = search.tree.candidates[opened.candidate]
        self._programs[candidate.name] = program
        yield from self._evaluation(search, candidate)

    def _attempt(self, search: SearchState) -> Job:
        state, tree, started_s = self._state, search.tree, self._now_s
        task = state.next_attempt(search, stop_conditions.progress(state, tree, started_s))
        state.apply(task)
        candidate = tree.candidates[task.candidate]
        # Written before the wait, since a call cannot know what is learnt while it runs.
        program, notes = self._agent.write(
            task,
            parent=self._programs[tree.candidates[task.parent].name] if task.parent else None,
            inspirations=[self._programs[name] for name in task.inspirations],
            lessons=state.lessons.current() if self._context.settings.learning.enabled else [],
        )
        self._programs[candidate.name] = program
        yield self._duration_s(CALL_S)

        outcome = AttemptOutcome(
            agent="command",
            started_at=started_s,
            ended_at=self._now_s,
            # Two failed repairs are two different texts, although their design is the same.
            digest=candidate.name if program.broken else repr(program),
            notes=notes,
        )
        state.apply(candidate.call_ended(outcome, queued_s=0))
        if original := tree.original_of(candidate):
            state.apply(candidate.judgement("abandoned", reason=f"a copy of {original.id}"))
        else:
            yield from self._evaluation(search, candidate)

    def _evaluation(self, search: SearchState, candidate: Candidate) -> Job:
        """The replicates run side by side."""
        yield self._duration_s(EVALUATION_S)
        progress = stop_conditions.progress(self._state, search.tree, self._now_s)
        self._verifier.score(candidate, progress)

    def _measure(self, candidate: Candidate) -> float | None:
        return self._landscape.measure(self._programs[candidate.name], self._noise)

    def _duration_s(self, median_s: float) -> float:
        return self._timing.lognormvariate(math.log(median_s), TIME_SIGMA)


def simulate_one(setup: Setup, terrain: Terrain, seed: int) -> Result:
    return Simulation(setup, terrain, seed).run()


@functools.cache
def simulate(setup: Setup, terrain: Terrain, seeds: int) -> list[Result]:
    with multiprocessing.Pool() as pool:
        return pool.map(functools.partial(simulate_one, setup, terrain), range(seeds))


def true_values(setup: Setup, terrain: Terrain, seeds: int) -> list[float]:
    return [result.true_value for result in simulate(setup, terrain, seeds)]


def standard_error(samples: Sequence[float]) -> float:
    return statistics.stdev(samples) / math.sqrt(len(samples))


def compare(factor: str, setups: dict[str, Setup], seeds: int) -> None:
    def row(label: str, setup: Setup) -> list[str]:
        columns = [true_values(setup, terrain, seeds) for terrain in TERRAINS]
        results = [result for terrain in TERRAINS for result in simulate(setup, terrain, seeds)]
        return [
            label,
            *(f"{statistics.fmean(each):.3f} ± {standard_error(each):.3f}" for each in columns),
            f"{statistics.fmean(result.calls for result in results):.0f}",
            f"{statistics.fmean(result.minutes for result in results):.0f}",
        ]

    header = [factor, *(terrain.name for terrain in TERRAINS), "Calls", "Minutes"]
    for limit, budget in LIMITS.items():
        rows = (row(label, replace(setup, limit=limit)) for label, setup in setups.items())
        print_table(f"{factor}, at {budget}", header, rows)


def judge_auto(seeds: int) -> None:
    def row(limit: Limit, terrain: Terrain) -> list[str]:
        fixed = {n: true_values(Setup(places=n, limit=limit), terrain, seeds) for n in FIXED_PLACES}
        best = max(fixed, key=lambda places: statistics.fmean(fixed[places]))
        auto = true_values(Setup(places="auto", limit=limit), terrain, seeds)
        best_mean = statistics.fmean(fixed[best])
        ratio = statistics.fmean(auto) / best_mean
        # The delta method, for a ratio of means whose samples are paired by seed.
        residuals = [own - ratio * other for own, other in zip(auto, fixed[best], strict=True)]
        share = f"{ratio:.3f} ± {standard_error(residuals) / best_mean:.3f}"
        verdict = "met" if ratio >= AUTO_TARGET else "missed"
        return [f"Equal {limit}", terrain.name, str(best), share, verdict]

    print_table(
        f"Aim: `auto` within {1 - AUTO_TARGET:.0%} of the best fixed value",
        ["Budget", "Landscape", "Best fixed value", "`auto` over it", "Aim"],
        itertools.starmap(row, itertools.product(LIMITS, TERRAINS)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50, help="for each figure (default: 50)")
    seeds = parser.parse_args().seeds
    if seeds < 2:
        parser.error("a standard error takes at least 2 seeds")

    print(f"A simulation over {seeds} seeds: the true value of the selected program, as mean ±")
    print("standard error. The baseline is worth 0 and the best possible program 1.\n")
    # The same four places as the default has, so that only the sharing differs.
    two_searches = Setup(searches=2, places=2)
    strategies = {
        # With memory, its samples would not be independent.
        "Independent sampling": Setup("independent", memory=False),
        "`greedy`, memory off": Setup("greedy", memory=False),
        "`greedy`": Setup("greedy"),
        "`evolve`, memory off": Setup("evolve", memory=False),
        "`evolve`": Setup("evolve"),
        # A population needs many calls, so the order of the two may depend on how many there are.
        "`greedy`, concurrency 20": Setup("greedy", places=20),
        "`evolve`, concurrency 20": Setup("evolve", places=20),
    }
    memories = {
        f"`{strategy}`, {word}": replace(two_searches, strategy=strategy, memory=memory)
        for strategy in ("greedy", "evolve")
        for word, memory in (("off", False), ("on", True))
    }
    concurrencies = {str(places): Setup(places=places) for places in FIXED_PLACES}
    compare("Strategy", strategies, seeds)
    compare("Memory in two searches", memories, seeds)
    compare("Concurrency", concurrencies | {"`auto`": Setup(places="auto")}, seeds)
    judge_auto(seeds)


if __name__ == "__main__":
    main()
